"""The ways in which a client might ask a frontend for its admin routes, byte for byte."""

import socket
from collections.abc import Iterator

from yarl import URL

ROUTES = ("busy_threshold", "router_policy", "router_policy/busy_threshold")
_H2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_H2_DATA, _H2_HEADERS, _H2_RESET, _H2_SETTINGS, _H2_GO_AWAY = 0, 1, 3, 4, 7
_H2_END_STREAM, _H2_END_HEADERS = 1, 4


def targets(route: str) -> Iterator[str]:
    encoded = "".join(f"%{ord(letter):02x}" for letter in route)
    yield from (f"/{route}{tail}" for tail in ("", "/", "?a=b", "?%zz", "#a", ";a", "%00", "/."))
    yield from (f"{head}{route}" for head in ("//", "/./", "/v1/../", "/v1/%2e%2e/", "/%2f", ""))
    yield from (f"/{route.upper()}", f"/{encoded}", f"/{route.replace('_', '%5F')}")
    yield from (f"{origin}/{route}" for origin in ("http://a", "HTTP://a:1", "https://u@a", "a:"))


def requests(body: bytes) -> Iterator[bytes]:
    """Each reads a route, or posts `body` to it."""
    for route in ROUTES:
        for target in targets(route):
            for method, content in (("GET", b""), ("POST", body)):
                yield http1(method, target, content)
                yield http2(method, target, content)
        direct = http1("POST", f"/{route}", body)
        yield http1("PATCH", f"/{route}", body)
        yield direct.replace(b"HTTP/1.1", b"HTTP/1.0")
        yield direct.replace(b"POST ", b"POST\t")
        live = b"GET /live HTTP/1.1\r\nHost: a\r\n"
        yield live + b"\r\n" + direct
        yield live + b"Content-Length: %d\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n%s" % (
            len(direct) + 5,
            direct,
        )
        upgrade = b"Connection: Upgrade, close\r\nUpgrade: h2c\r\nHTTP2-Settings: \r\n\r\n"
        yield live + upgrade + http2("POST", f"/{route}", body)
        yield http1("CONNECT", "a:80", b"") + direct


def http1(method: str, target: str, body: bytes) -> bytes:
    head = (
        f"{method} {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def http2(method: str, target: str, body: bytes) -> bytes:
    """With prior knowledge, and headers that are neither indexed nor compressed."""
    fields = {":method": method, ":scheme": "http", ":authority": "a", ":path": target}
    block = b"".join(
        b"\0" + bytes([len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in (fields | {"content-type": "application/json"}).items()
    )
    return (
        _H2_PREFACE
        + _frame(_H2_SETTINGS, 0, 0, b"")
        + _frame(_H2_HEADERS, _H2_END_HEADERS, 1, block)
        + _frame(_H2_DATA, _H2_END_STREAM, 1, body)
    )


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def exchange(url: str, request: bytes) -> bytes:
    """All that the server sends until it hangs up or, over HTTP/2, has ended the stream."""
    reply, address = b"", URL(url)
    with socket.create_connection((address.host, address.port or 80), timeout=60) as connection:
        try:
            connection.sendall(request)
            while chunk := connection.recv(2**16):
                reply += chunk
                if request.startswith(_H2_PREFACE) and _has_ended(reply):
                    break
        except ConnectionError:
            pass
    return reply


def _has_ended(frames: bytes) -> bool:
    while len(frames) >= 9 and len(frames) >= (end := 9 + int.from_bytes(frames[:3])):
        kind, flags = frames[3:5]
        if kind in (_H2_RESET, _H2_GO_AWAY) or (kind <= _H2_HEADERS and flags & _H2_END_STREAM):
            return True
        frames = frames[end:]
    return False


def answered(url: str, body: bytes) -> list[bytes]:
    """The requests that got an answer from an admin route."""
    signs = (b'"thresholds"', b'"routers"', b"active_decode_blocks_threshold")
    replies = ((request, exchange(url, request)) for request in requests(body))
    return [request for request, reply in replies if any(sign in reply for sign in signs)]
