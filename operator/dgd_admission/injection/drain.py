"""What lets a Dynamo pod come and go without failing a request. See `docs/rollouts.md`."""

from dgd_admission.api.names import Json

MIGRATION_VARIABLE = "DYN_MIGRATION_LIMIT"
MIN_MIGRATION_LIMIT = 3

GRACE_SECONDS = 600
"""The longest that a drain may take. An idle pod ends after five seconds."""

_FRONTEND_HOOK_SECONDS = 120
"""A client that reuses its connection keeps a frontend busy for ever, so that hook gives up."""
FRONTEND_SHUTDOWN_SECONDS = GRACE_SECONDS - _FRONTEND_HOOK_SECONDS - 30
"""The frontend then refuses new requests, and has this long to finish its streams."""

_WORKER_GAUGES = (
    "dynamo_component_inflight_requests|dynamo_request_queue"
    "|dynamo_backend_admission_(engine_request|request_queue)_count"
)
_FRONTEND_GAUGES = "[A-Za-z0-9_]+_inflight_requests"  # The prefix is the user's to choose.

# Plain sh with whichever HTTP client the image has: Dynamo's sidecar images need not hold Python.
_GET = """\
port=$1
has() { command -v "$1" >/dev/null; }
if has curl; then get() { curl -sf -m 5 --noproxy '*' "http://127.0.0.1:$port$1"; }
elif has python3; then get() { python3 -IS -c 'import socket, sys
s = socket.create_connection(("127.0.0.1", int(sys.argv[1])), 5)
s.sendall(b"GET %s HTTP/1.0\\r\\n\\r\\n" % sys.argv[2].encode())
sys.stdout.buffer.write(s.makefile("rb").read())' "$port" "$1"; }
elif has wget; then get() { http_proxy= wget -q -T 5 -O - "http://127.0.0.1:$port$1"; }
"""

# Five empty samples in a row end the drain, and so do ten with no answer.
_DRAIN = f"""{_GET}else exec sleep 30; fi
gauges=$2 left=$3 quiet=0 silent=0
while [ $quiet -lt 5 ] && [ $silent -lt 10 ] && [ $left -ne 0 ]; do
  sleep 1; left=$((left - 1))
  if ! page=$(get /metrics 2>/dev/null); then silent=$((silent + 1))
  elif printf '%s\\n' "$page" | grep -Eq "^($gauges)([{{].*[}}])? [1-9]"; then quiet=0 silent=0
  else quiet=$((quiet + 1)) silent=0; fi
done
"""

# Field 22 of /proc/1/stat is when the container started, in hundredths of a second since boot.
_HAS_MODEL = f"""{_GET}else exit 0; fi
models=$(get /v1/models 2>/dev/null) || exit 1
case $models in *'"id"'*) exit 0 ;; esac
read -r now _ </proc/uptime
set -- $(cat /proc/1/stat)
[ $((${{now%.*}} - ${{22}} / 100)) -ge 60 ]
"""


def worker_hook(port: int = 9090) -> Json:
    """A `preStop` handler that returns once the worker on `port` holds no request."""
    return _exec(_DRAIN, port, _WORKER_GAUGES, -1)


def frontend_hook(port: int = 8000) -> Json:
    """A `preStop` handler that returns once the frontend on `port` has no open request."""
    return _exec(_DRAIN, port, _FRONTEND_GAUGES, _FRONTEND_HOOK_SECONDS)


def frontend_has_model(port: int) -> Json:
    """A probe that keeps a new frontend out of its Service while it would still answer 404.

    It gives way after a minute, since there may be no worker yet.
    """
    return _exec(_HAS_MODEL, port)


def migration_limit(largest_pool: int) -> int:
    """Enough migrations for a request to meet every old pod of a pool in turn.

    The limit is part of the frontend's pods, so it moves in powers of two and seldom changes.
    """
    if largest_pool <= MIN_MIGRATION_LIMIT:
        return MIN_MIGRATION_LIMIT
    return 1 << (largest_pool - 1).bit_length()


def _exec(script: str, *arguments: object) -> Json:
    return {"exec": {"command": ["/bin/sh", "-c", script, "sh", *map(str, arguments)]}}
