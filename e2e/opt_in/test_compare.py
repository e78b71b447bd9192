"""`compare` with real aiperf, Dynamo and Prometheus. `make test-compare` runs it."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import tomllib

import pytest

from e2e.harness import graphs, load, prometheus
from e2e.host import dynamo
from e2e.host.cache import REPOSITORY, cached, fingerprint
from e2e.host.commands import background, run
from e2e.host.wait import wait_until
from e2e.images.recipes import ENGINE
from e2e.stand_in import nvidia
from e2e.stand_in.pods import controlled

# This pool meets the objective up to about 3.8 requests a second.
POOL = ("--max-num-seqs=64", "--block-size=16", "--num-gpu-blocks-override=1280")
ORIGINAL = graphs.policy(
    "chat",
    aggregated={"requestLimit": 16, "queueLimit": 2},
    tuning={"mode": "Recommend", "ttft": "1s", "itl": "100ms"},
)
RESULTS = REPOSITORY / ".cluster" / "compare"


def install_aiperf():
    """With our own dependencies beside it, as the `compare` extra installs it."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["compare"]

    def install(folder):
        uv = (sys.executable, "-m", "uv", "--no-config")
        run(*uv, "venv", "--python", sys.executable, folder)
        run(*uv, "pip", "install", "--compile-bytecode", "--python", folder, *wanted)

    return cached(f"aiperf-{fingerprint(*wanted)}", "Installing aiperf", install) / "bin" / "aiperf"


def processes():
    """The parent of each running process."""
    rows = (line.split() for line in run("ps", "-A", "-o", "pid=,ppid=,stat=").splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def descendants(pid, parents):
    children = {child for child, parent in parents.items() if parent == pid}
    return children.union(*(descendants(child, parents) for child in children))


@contextlib.contextmanager
def command_line(cluster, kube, prometheus_image):
    """The start of one that compares two settings on the running graph."""
    aiperf = install_aiperf()
    prometheus.start_prometheus(kube, prometheus_image)
    graphs.wait_for_condition(kube, graphs.POLICY, "chat", "InForce")
    RESULTS.mkdir(parents=True, exist_ok=True)
    with (
        cluster.expose(kube.namespace, "chat-frontend") as url,
        cluster.expose(kube.namespace, prometheus.NAME, prometheus.PORT) as prometheus_url,
    ):
        load.wait_until_serving(url)
        yield [
            *(sys.executable, "-m", "dgd_admission", "compare", "chat", "--yes", "--output=json"),
            *(f"--kubeconfig={kube.kubeconfig}", f"--namespace={kube.namespace}", f"--url={url}"),
            *(f"--prometheus-url={prometheus_url}", f"--aiperf={aiperf}"),
            *(f"--tokenizer={dynamo.model()}", "--input-tokens=226", "--output-tokens=48"),
            *("--warmup=5s", "--duration=15s", f"--report={RESULTS / 'report.html'}"),
        ]


def graph(image=None):
    worker = graphs.mocker("aggregated", *POOL, "--speedup-ratio=0.25", image=image)
    return graphs.dgd("chat", nvidia.frontend(image), worker)


@pytest.fixture
def compare(cluster, operator, kube, prometheus_image):
    kube.apply(ORIGINAL, graph())
    with command_line(cluster, kube, prometheus_image) as start:
        yield start


def with_settings(compare, a, b):
    at = compare.index("chat") + 1
    return [*compare[:at], a, b, *compare[at:]]


def test_limits_beat_the_defaults_above_saturation(compare, kube):
    before = kube.get(graphs.POLICY, "chat")["spec"]
    output = subprocess.check_output([*with_settings(compare, "none", "current"), "--saturation=4"])
    (RESULTS / "report.json").write_bytes(output)
    fixed, _, above = (each["figures"] for each in json.loads(output)["loads"])
    assert fixed["goodput"]["verdict"] == "no clear difference"
    assert above["goodput"]["verdict"] == above["rejected"]["verdict"] == "B higher"
    assert above["queueDelay/aggregated"]["b"]["mean"] > 0
    assert above["kvUse/aggregated"]["verdict"] == "A higher"
    assert above["gpuUse/aggregated"]["verdict"] == "unknown"
    assert "B has the higher goodput" in (RESULTS / "report.html").read_text()
    assert kube.get(graphs.POLICY, "chat")["spec"] == before


def test_ctrl_c_after_the_search_for_saturation_stops_aiperf_and_restores(compare, kube, tmp_path):
    before, log = kube.get(graphs.POLICY, "chat")["spec"], tmp_path / "log"
    with background(*with_settings(compare, "none", "current"), "--rate=2", log=log) as process:

        def generators():
            if process.poll() is not None:
                pytest.fail(log.read_text())
            found = descendants(process.pid, processes()) if "[1/18]" in log.read_text() else ()
            return found if len(found) > 6 else None

        children = wait_until(generators, "aiperf's services in the first run", 1800)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    probes = re.findall(r"saturation of A: (\S+)", log.read_text())
    assert 2 < float(probes[-1]) < 6
    wait_until(lambda: not children & processes().keys(), "aiperf to end")
    policy = graphs.wait_for_condition(kube, graphs.POLICY, "chat", "InForce")
    assert policy["spec"] == before
    assert policy["status"]["graphs"][0]["pools"][0]["limits"]["requestLimit"]["value"] == 16


def test_a_client_with_too_few_connections_is_found_out(compare, monkeypatch):
    monkeypatch.setenv("AIPERF_HTTP_CONNECTION_LIMIT", "2")
    command = [*with_settings(compare, "current", "none"), "--rate=4", "--duration=5s"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "the client saturated before the server did" in result.stderr


def test_beside_nvidias_crds_it_compares_pods_with_their_labels(
    cluster, prometheus_image, tmp_path
):
    with nvidia.their_cluster(cluster, "v1alpha1") as (kube, release):
        release.install()
        kube.apply(ORIGINAL, nvidia.shaped("v1alpha1", graph(cluster.load(ENGINE))))
        before = kube.get(graphs.DGD, "chat")["spec"]
        with controlled(kube, "chat"), command_line(cluster, kube, prometheus_image) as compare:
            options = ("--saturation=4", "--repeats=2", f"--report={tmp_path / 'report.html'}")
            output = subprocess.check_output([*with_settings(compare, "none", "current"), *options])
            graphs.wait_for_condition(kube, graphs.POLICY, "chat", "InForce")
        assert kube.get(graphs.DGD, "chat")["spec"] == before
    above = json.loads(output)["loads"][-1]["figures"]
    assert above["goodput"]["b"]["mean"] > above["goodput"]["a"]["mean"] + 1
    assert above["rejected"]["b"]["mean"] > above["rejected"]["a"]["mean"] == 0
    assert above["queueDelay/aggregated"]["b"]["mean"] > 0
