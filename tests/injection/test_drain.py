"""The hooks under a real shell, against a server on loopback. Only `sleep` is made to hurry."""

import contextlib
import http.server
import json
import shutil
import signal
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dgd_admission.api.meta import digest
from dgd_admission.controller.webhooks.tls import self_signed
from dgd_admission.injection import drain

IDLE = 'dynamo_component_inflight_requests{a="b c"} 0\ndynamo_component_requests_total 7\n'


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        httpd = self.server
        page = httpd.pages[min(httpd.asked, len(httpd.pages) - 1)]
        httpd.asked += 1
        self.send_response(200)
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page.encode())

    def do_PATCH(self):
        patch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = self.headers["Authorization"], self.headers["Content-Type"]
        self.server.patches.append((self.path, *headers, patch))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(pair=None):
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.asked, httpd.patches = 0, []
        if pair:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            pair.load_into(context)
            httpd.socket = context.wrap_socket(httpd.socket, server_side=True)
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def server():
    with serving() as httpd:
        yield httpd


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
    return lambda handler, **env: subprocess.run(
        handler["exec"]["command"], env={"PATH": str(tmp_path), **env}, timeout=120, check=True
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


def test_each_engine_of_a_failover_pair_watches_its_own_port(run, server):
    server.pages = [IDLE]
    with serving() as other:
        hook = drain.worker_hook(other.server_port)
        run(hook, FAILOVER_LOCK_PATH="/lock", DYN_SYSTEM_PORT=str(server.server_port))
    assert (server.asked, other.asked) == (5, 0)


@pytest.mark.parametrize(
    ("mode", "container", "name"),
    [
        ("", "engine-1", "decode-0"),
        ("container", "main", "decode-0"),
        ("container", "engine-1", "decode-0-engine-1"),
    ],
)
def test_a_worker_withdraws_its_model_cards_before_it_waits(
    run, server, tmp_path, mode, container, name
):
    if (tmp_path / "wget").exists():
        pytest.skip("such an image leaves the withdrawal to the operator")
    pair = self_signed(["127.0.0.1"], datetime.now(UTC))
    for file, text in {"ca.crt": pair.authority, "token": b"t0ken", "namespace": b"prod"}.items():
        (tmp_path / file).write_bytes(text)
    server.pages = [IDLE]
    with serving(pair) as api:
        run(
            drain.worker_hook(server.server_port, str(tmp_path)),
            KUBERNETES_SERVICE_HOST="127.0.0.1",
            KUBERNETES_SERVICE_PORT=str(api.server_port),
            POD_NAME="decode-0",
            DYN_KUBE_DISCOVERY_MODE=mode,
            CONTAINER_NAME=container,
        )
    path = f"/apis/nvidia.com/v1alpha1/namespaces/prod/dynamoworkermetadatas/{name}"
    assert api.patches == [(path, "Bearer t0ken", "application/json-patch+json", drain.WITHDRAWAL)]
    assert server.asked == 5


def stop_when_idle(server, name, tls=False):
    """Runs the frontend's hook beside a process of that name, and returns how that one ended."""
    with subprocess.Popen([name], executable="cat", stdin=subprocess.PIPE) as process:
        hook = drain.frontend_hook(server.server_port, process.pid, settle_seconds=0, tls=tls)
        path = {"PATH": str(Path(sys.executable).parent)}
        subprocess.run(hook["exec"]["command"], env=path, timeout=120, check=True)
    return process.returncode


@pytest.mark.parametrize("gauge", ["llm_v2_inflight_requests", "dynamo_frontend_active_requests"])
def test_a_frontend_is_stopped_the_moment_that_it_has_no_open_request(server, gauge):
    booked_by_others = 'dynamo_frontend_worker_active_requests{worker_id="1"} 9\n'
    server.pages = [f'{booked_by_others}{gauge}{{model="m"}} {count}' for count in (2, 1, 0, 1)]
    assert stop_when_idle(server, "dynamo.frontend") == -signal.SIGTERM
    assert server.asked == 3


def test_the_frontends_hook_signals_no_other_program(server):
    server.pages = [""]
    assert stop_when_idle(server, "pause") == 0


def test_a_worker_that_no_longer_listens_is_not_waited_for(run, server):
    server.shutdown()
    server.server_close()
    assert run(drain.worker_hook(server.server_port)).returncode == 0


def test_a_frontend_with_a_model_has_started(run, server):
    server.pages = ['{"object":"list","data":[{"id":"m"}]}']
    run(drain.frontend_has_model(server.server_port))
    assert server.asked == 1


def test_the_probe_and_the_hook_reach_a_frontend_that_speaks_tls(run):
    with serving(self_signed(["chat.example.com"], datetime.now(UTC))) as server:
        server.pages = ['{"data":[{"id":"m"}]}', "x_inflight_requests 1", "x_inflight_requests 0"]
        run(drain.frontend_has_model(server.server_port, tls=True))
        assert stop_when_idle(server, "dynamo.frontend", tls=True) == -signal.SIGTERM
    assert server.asked == 3


def test_the_hook_that_render_writes_stays_the_same_across_releases():
    """A change here would restart every pool whose manifest is rendered again."""
    assert digest(drain.waiting_hook()) == "d1ff6f04"
