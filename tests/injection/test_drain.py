"""The hooks under a real shell, against a server on loopback. Only `sleep` is made to hurry."""

import http.server
import shutil
import subprocess
import sys
import threading

import pytest

from dgd_admission.injection import drain

IDLE = 'dynamo_component_inflight_requests{a="b c"} 0\ndynamo_component_requests_total 7\n'


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = httpd.pages[min(httpd.asked, len(httpd.pages) - 1)]
            httpd.asked += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked = 0
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture(params=["python3", "curl", "wget"])
def run(request, tmp_path):
    """Runs a handler as in an image that has only this HTTP client."""
    client = sys.executable if request.param == "python3" else shutil.which(request.param)
    if not client:
        pytest.skip(f"HOST LIMIT: {request.param} is not installed")
    (tmp_path / request.param).symlink_to(client)
    for tool in ("grep", "cat"):
        (tmp_path / tool).symlink_to(shutil.which(tool))
    (tmp_path / "sleep").write_text("#!/bin/sh\n")
    (tmp_path / "sleep").chmod(0o755)
    env = {"PATH": str(tmp_path)}
    return lambda handler: subprocess.run(
        handler["exec"]["command"], env=env, timeout=120, check=True
    )


@pytest.mark.parametrize(
    "busy",
    [
        'dynamo_component_inflight_requests{a="b"} 12',
        'dynamo_backend_admission_request_queue_count{dp_rank="unspecified"} 1',
        "dynamo_request_queue 3",
    ],
)
def test_a_worker_drains_until_it_has_been_empty_five_times_in_a_row(run, server, busy):
    server.pages = [IDLE, IDLE + busy, IDLE]
    run(drain.worker_hook(server.server_port))
    assert server.asked == 2 + 5


def test_a_frontend_with_its_own_metric_prefix_drains_too(run, server):
    server.pages = ['llm_v2_inflight_requests{model="m"} 1', ""]
    run(drain.frontend_hook(server.server_port))
    assert server.asked == 1 + 5


def test_a_worker_that_no_longer_listens_is_not_waited_for(run, server):
    server.shutdown()
    server.server_close()
    assert run(drain.worker_hook(server.server_port)).returncode == 0


def test_a_frontend_with_a_model_has_started(run, server):
    server.pages = ['{"object":"list","data":[{"id":"m"}]}']
    run(drain.frontend_has_model(server.server_port))
    assert server.asked == 1


@pytest.mark.parametrize(("pool", "limit"), [(0, 3), (3, 3), (4, 4), (5, 8), (33, 64)])
def test_the_migration_limit_covers_the_pool(pool, limit):
    assert drain.migration_limit(pool) == limit
