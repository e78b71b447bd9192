"""The demo with no cluster: the commands and variables of the rendered pods, as processes."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import yaml

from dgd_admission.api.names import DYNAMO_COMPONENT_LABEL, ROLE_LABEL, Json
from e2e.demo.story import MANIFESTS, MISTAKE, cli, overload, tell
from e2e.harness.graphs import MODEL_PATH
from e2e.harness.load import burst
from e2e.host import dynamo
from e2e.host.commands import CommandError, HarnessError, background, free_port
from e2e.host.wait import wait_until

# These keep all traffic on loopback. Only ZeroMQ's event sockets still listen on every interface.
_HOST_VARIABLES = ("HTTP", "SYSTEM", "TCP_RPC", "TCP_RESPONSE_STREAM", "EVENT_PLANE")


def show() -> None:
    limits = cli("explain", MANIFESTS)
    tell("Each pool has its own limits", f"dgd-admission explain {MANIFESTS}", limits)
    with running(MANIFESTS) as url:
        overload(url)

    try:
        cli("check", MISTAKE)
    except CommandError as refusal:
        heading = "A cap above max_num_seqs is refused before it takes a GPU"
        tell(heading, f"dgd-admission check {MISTAKE}", refusal.stdout)
    else:
        raise HarnessError(f"`check` found no error in {MISTAKE}")


@contextlib.contextmanager
def running(*manifests: Path) -> Iterator[str]:
    """Gives the only frontend's URL once it answers."""
    with frontends(*manifests) as urls:
        (url,) = urls.values()
        yield url


@contextlib.contextmanager
def frontends(*manifests: Path) -> Iterator[dict[str, str]]:
    """Gives each frontend's URL by its component, once all of them answer."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    in_place_of = {"python3": str(dynamo.python()), MODEL_PATH: str(dynamo.model())}
    command_line = (
        f"dgd-admission render --workloads --guard-image= {' '.join(map(str, manifests))}"
    )
    tell("Starting what the operator would run", command_line)
    workloads = yaml.safe_load_all(cli("render", "--workloads", "--guard-image=", *manifests))
    pods = [obj["spec"]["template"] for obj in workloads if obj["kind"] == "Deployment"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        processes, urls = {}, {}
        for pod in pods:
            (container,) = pod["spec"]["containers"]
            words = [*container["command"], *container.get("args", [])]
            command = [in_place_of.get(word, word) for word in words]
            labels, port = pod["metadata"]["labels"], free_port()
            if labels[ROLE_LABEL] == "frontend":
                urls[labels[DYNAMO_COMPONENT_LABEL]] = f"http://127.0.0.1:{port}"
            log = Path(scratch, f"{labels[DYNAMO_COMPONENT_LABEL]}.log")
            env = _environment(container, Path(scratch), port)
            processes[log] = stack.enter_context(background(*command, log=log, env=env))

        def serving() -> bool:
            for log, process in processes.items():
                if process.poll() is not None:
                    raise HarnessError(f"{log.stem} exited:\n{log.read_text()[-3000:]}")
            return all(burst(url, 1, tokens=1).answered for url in urls.values())

        wait_until(serving, "the first answer", timeout=300)
        yield urls


def _environment(container: Json, folder: Path, http_port: int) -> dict[str, str]:
    """The pod's own, but for discovery and addresses, which a cluster would provide."""
    env = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    ports = {"DYN_HTTP_PORT": http_port, "DYN_SYSTEM_PORT": 0}  # 0: any free one.
    return {
        **env,
        **{name: str(port) for name, port in ports.items() if name in env},
        **{f"DYN_{name}_HOST": "127.0.0.1" for name in _HOST_VARIABLES},
        "DYN_DISCOVERY_BACKEND": "file",
        "DYN_FILE_KV": str(folder / "discovery"),
        "HF_HUB_OFFLINE": "1",
    }
