"""The configuration of the guard: a stock HAProxy, 2.6 or later, in front of one frontend."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dgd_admission.admission.live import ADMIN_PORT
from dgd_admission.admission.sizes import CLASS_HEADER, SizeBucket
from dgd_admission.graph.template import HTTP_PORT

LOOPBACK = "127.0.0.1"
METRICS_PATH = "/guard/metrics"
READY_PATH = "/guard/ready"
"""Answers 200 while the frontend takes connections."""
DRAINING_PATH = "/guard/draining"
"""Answers 200 once the guard has been told to stop, and 404 until then."""
DOWN_HEADER = "x-guard-frontend-down"
"""Marks the guard's own answer, where the frontend takes no connection."""
BYTES_COUNTER = "dgd_admission_guard_admitted_body_bytes_total"
REQUESTS_COUNTER = "dgd_admission_guard_admitted_requests_total"

REFUSALS = (429, 503, 529)
RETRY_AFTER = range(2, 7)
"""Seconds. Each refusal gets a random value, because clients add no jitter to `Retry-After`."""
LISTENING_SECONDS = 120
"""For how long a draining guard still takes new connections."""

_ADMIN_WORDS = "busy_threshold router_policy"
_INFERENCE_PATHS = "/completions /responses /messages /generate"
_HEADER_ROOM = 64 * 2**10
_LONGEST_MEASURED_BODY = 2**20


class Sizing(NamedTuple):
    """What lets the guard name a request's class by the size of its body."""

    sizes: Sequence[SizeBucket]
    """The size buckets, shortest first."""
    bytes_per_token: float


@dataclass(frozen=True)
class GuardLayout:
    """The guard's address and ports, and the loopback ports of the frontend behind it."""

    host: str = "0.0.0.0"
    clients: int = HTTP_PORT
    admin: int = ADMIN_PORT
    frontend: int = 18000
    frontend_admin: int = 18002
    """Only releases with a separate admin port listen there."""


def configuration(
    layout: GuardLayout,
    sizing: Sizing | None = None,
    *,
    class_header: str = CLASS_HEADER,
    refusals: Sequence[int] = REFUSALS,
    retry_after: range = RETRY_AFTER,
) -> str:
    """Returns HAProxy's configuration. Without `sizing`, a client's class header is passed on."""
    measured = _measured_bytes(sizing) if sizing else 0
    sections = {
        "global": _process(measured),
        "defaults": _defaults(),
        "listen clients": [
            _bind(layout.host, layout.clients),
            *_hiding(),
            *_counting(),
            *(_classifying(sizing, class_header) if sizing else ()),
            *_answering(refusals, retry_after),
            f"server frontend {LOOPBACK}:{layout.frontend}",
        ],
        "listen admin": _admin(layout),
    }
    return "".join(
        f"{title}\n" + "".join(f"  {line}\n" for line in lines) for title, lines in sections.items()
    )


def _process(measured: int) -> Iterator[str]:
    yield "nbthread 1"  # Adding to a counter is not atomic.
    # HAProxy sizes its tables by the limit on open files, which some runtimes set to a billion.
    yield "fd-hard-limit 131072"
    yield f"tune.bufsize {_HEADER_ROOM + measured}"
    yield f"grace {LISTENING_SECONDS}s"
    yield "set-var proc.bytes int(0)"
    yield "set-var proc.requests int(0)"


def _defaults() -> Iterator[str]:
    yield "mode http"
    yield "retries 0"
    yield "option http-no-delay"
    yield "option abortonclose"
    # With a connection for each request, none can be smuggled behind another, and the drain can
    # tell the open requests from the open connections.
    yield "option http-server-close"
    # Closing a connection right after an answer would race with the client's next request.
    yield "option idle-close-on-response"
    yield "option clitcpka"
    yield "timeout connect 10s"
    # Longer than load balancers keep an idle connection, so that they are the ones to close it.
    yield "timeout http-keep-alive 65m"
    yield "timeout http-request 65m"
    for side in ("client", "server", "tunnel"):
        yield f"timeout {side} 24d"  # About the longest that HAProxy takes.
    down = _error(503, "The frontend is not running")
    yield f"http-error status 503 {down} hdr {DOWN_HEADER} true"


def _bind(host: str, port: int) -> str:
    return f"bind {host}:{port}" + (" v4v6" if ":" in host else "")


def _hiding() -> Iterator[str]:
    """Hides the admin routes. Dynamo routes by literal path, so their URLs contain a known word.

    The words are matched anywhere in the URL, so it does not matter how HAProxy or Dynamo parse it.
    """
    yield f"acl admin url -i -m sub {_ADMIN_WORDS}"
    yield f"acl admin url,url_dec -i -m sub {_ADMIN_WORDS}"
    yield f"http-request return status 404 {_error(404, 'Not found')} if admin || METH_CONNECT"
    # The guard cannot inspect an upgraded connection, so only WebSocket upgrades pass.
    yield "acl websocket req.fhdr(upgrade) -i websocket"
    yield "http-request set-header upgrade websocket if websocket"
    yield "http-request del-header upgrade unless websocket"


def _counting() -> Iterator[str]:
    yield "http-request set-var(txn.bytes) req.hdr_val(content-length)"
    yield "acl sized var(txn.bytes) -m found"
    yield f"acl inference path_end {_INFERENCE_PATHS}"
    yield "http-request set-var(txn.inference) bool(1) if METH_POST inference"
    admitted = "if sized { var(txn.inference) -m found } { status 200 }"
    yield f"http-response set-var(proc.bytes) var(proc.bytes),add(txn.bytes) {admitted}"
    yield f"http-response set-var(proc.requests) var(proc.requests),add(1) {admitted}"


def _classifying(sizing: Sizing, header: str) -> Iterator[str]:
    """Sets the class header. A body of unstated length counts as long unless it fits the buffer."""
    yield "http-request wait-for-body time 65m unless sized"
    # Long headers would leave the body less of the buffer, and so make it look short.
    whole = (
        f"{{ req.body_len lt {_measured_bytes(sizing)} }} "
        f"{{ req.hdrs,length lt {_HEADER_ROOM // 2} }}"
    )
    yield f"http-request set-var(txn.bytes) req.body_len if !sized !websocket {whole}"
    yield f"http-request set-header {header} {sizing.sizes[-1].name}"
    for size, longer in reversed(list(zip(sizing.sizes, sizing.sizes[1:], strict=False))):
        below = f"{{ var(txn.bytes) -m int lt {_first_byte(longer, sizing)} }}"
        yield f"http-request set-header {header} {size.name} if {below}"


def _first_byte(size: SizeBucket, sizing: Sizing) -> int:
    return math.ceil(size.min_tokens * sizing.bytes_per_token)


def _measured_bytes(sizing: Sizing) -> int:
    return min(_first_byte(sizing.sizes[-1], sizing), _LONGEST_MEASURED_BODY)


def _answering(refusals: Sequence[int], retry_after: range) -> Iterator[str]:
    if retry_after:
        seconds = f"%[rand({len(retry_after)}),add({retry_after.start})]"
        refused = f"{{ status {' '.join(map(str, refusals))} }}"
        present = "{ res.hdr(retry-after) -m found }"
        yield f"http-after-response set-header retry-after {seconds} if {refused} !{present}"
    yield "http-after-response set-header connection close if { stopping } !{ status 101 }"
    # A connection would otherwise keep its client with a frontend that has crashed.
    yield "http-after-response set-header connection close if { status 503 }"


def _admin(layout: GuardLayout) -> Iterator[str]:
    yield _bind(layout.host, layout.admin)
    page = "".join(
        rf"# TYPE {name} counter\n{name} %[var(proc.{variable})]\n"
        for name, variable in ((BYTES_COUNTER, "bytes"), (REQUESTS_COUNTER, "requests"))
    )
    text = 'content-type "text/plain; version=0.0.4"'
    yield f'http-request return status 200 {text} lf-string "{page}" if {{ path {METRICS_PATH} }}'
    yield f"http-request return status 200 if {{ path {DRAINING_PATH} }} {{ stopping }}"
    listening = "{ srv_is_up(admin/clients-port) }"
    yield f"http-request return status 200 if {{ path {READY_PATH} }} {listening}"
    routes = " ".join(f"/{word}" for word in _ADMIN_WORDS.split())
    yield f"http-request return status 404 unless {{ path_beg {routes} }}"
    yield f"server admin-port {LOOPBACK}:{layout.frontend_admin} check inter 1s rise 1 fall 1"
    yield f"server clients-port {LOOPBACK}:{layout.frontend} check inter 1s rise 1 backup"


def _error(code: int, message: str) -> str:
    return f"""content-type application/json string '{{"message":"{message}","code":{code}}}'"""
