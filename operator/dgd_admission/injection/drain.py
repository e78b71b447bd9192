"""What lets a Dynamo pod come and go without failing a request. See the standalone page."""

import json

from dgd_admission.api.names import Json

GRACE_SECONDS = 600
"""The longest that a drain may take. An idle pod ends after five seconds."""

_FRONTEND_HOOK_SECONDS = 120
"""Clients that reuse their connections can keep a frontend busy for ever, so that hook gives up."""
FRONTEND_SHUTDOWN_SECONDS = GRACE_SECONDS - _FRONTEND_HOOK_SECONDS - 30
"""The frontend then refuses new requests, and has this long to finish its streams."""

WITHDRAWAL = [{"op": "replace", "path": "/spec/data/model_cards", "value": {}}]
"""A patch of a pod's DynamoWorkerMetadata. Frontends then send nothing new, and cancel nothing."""
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"

_WORKER_GAUGES = (
    "dynamo_component_inflight_requests|dynamo_request_queue"
    "|dynamo_backend_admission_(engine_request|request_queue)_count"
)

# Plain sh with whichever HTTP client the image has: Dynamo's sidecar images may lack Python.
_CLIENTS = """\
port=$1
has() { command -v "$1" >/dev/null; }
"""
_GET = (
    _CLIENTS
    + """\
if has curl; then get() { curl -sf -m 5 --noproxy '*' "http://127.0.0.1:$port$1"; }
elif has python3; then get() { python3 -IS -c 'import socket, sys
s = socket.create_connection(("127.0.0.1", int(sys.argv[1])), 5)
s.sendall(b"GET %s HTTP/1.0\\r\\n\\r\\n" % sys.argv[2].encode())
sys.stdout.buffer.write(s.makefile("rb").read())' "$port" "$1"; }
elif has wget; then get() { http_proxy= wget -q -T 5 -O - "http://127.0.0.1:$port$1"; }
"""
)
# No certificate is checked, since the server is the container's own and its name is not known.
_GET_OVER_TLS = (
    _CLIENTS
    + """\
if has curl; then get() { curl -skf -m 5 --noproxy '*' "https://127.0.0.1:$port$1"; }
elif has python3; then get() { python3 -IS -c 'import http.client, ssl, sys
tls = ssl._create_unverified_context()
server = http.client.HTTPSConnection("127.0.0.1", int(sys.argv[1]), timeout=5, context=tls)
server.request("GET", sys.argv[2])
sys.stdout.buffer.write(server.getresponse().read())' "$port" "$1"; }
elif has wget; then get() {
  https_proxy= wget -q -T 5 -t 1 --no-check-certificate -O - "https://127.0.0.1:$port$1"; }
"""
)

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

# The operator withdraws the pod too, so a failure here costs nothing while the operator runs.
# Under failover each engine has metadata of its own, named after its container.
_WITHDRAW = """\
account=$4 patch=$5 host=$KUBERNETES_SERVICE_HOST
case $host in *:*) host=[$host] ;; esac
url=https://$host:$KUBERNETES_SERVICE_PORT/apis/nvidia.com/v1alpha1/namespaces
url=$url/$(cat "$account/namespace")/dynamoworkermetadatas/${POD_NAME:-$(cat /etc/hostname)}
if [ "$DYN_KUBE_DISCOVERY_MODE" = container ] && [ "${CONTAINER_NAME:-main}" != main ]; then
  url=$url-$CONTAINER_NAME
fi
if [ -z "$host" ]; then :
elif command -v curl >/dev/null; then
  printf 'Authorization: Bearer %s' "$(cat "$account/token")" |
    curl -sg -m 5 --noproxy '*' --cacert "$account/ca.crt" -X PATCH -d "$patch" \\
      -H @- -H 'Content-Type: application/json-patch+json' "$url"
else python3 -IS -c 'import ssl, sys, urllib.request as web
url, account, patch = sys.argv[1:]
headers = {"Authorization": "Bearer " + open(account + "/token").read(),
  "Content-Type": "application/json-patch+json"}
tls = web.HTTPSHandler(context=ssl.create_default_context(cafile=account + "/ca.crt"))
request = web.Request(url, patch.encode(), headers, method="PATCH")
web.build_opener(web.ProxyHandler({}), tls).open(request, timeout=5)' "$url" "$account" "$patch"
fi >/dev/null 2>&1
"""

# Under failover NVIDIA's operator copies the container, hook and all, and gives each copy a port.
_OWN_PORT = '[ -z "$FAILOVER_LOCK_PATH" ] || set -- "${DYN_SYSTEM_PORT:-$1}" "$2" "$3"\n'

# After SIGTERM a frontend answers 503 on every open connection until its last request has ended.
# With none open it closes them at once, which clients handle by reconnecting. The moment may be
# short, so the hook does not leave the signal to the kubelet. The gauges' prefix is the user's.
_STOP_WHEN_IDLE = """\
import http.client, os, re, signal, sys, time
port, pid, settle, patience, tls = map(int, sys.argv[1:])
busy = re.compile(rb"^\\w+_(inflight|(?<!worker_)active)_requests({.*})? [1-9]", re.MULTILINE)
time.sleep(settle)
is_frontend = b"dynamo.frontend" in open(f"/proc/{pid}/cmdline", "rb").read()
frontend = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
if tls:
    import ssl
    unchecked = ssl._create_unverified_context()
    frontend = http.client.HTTPSConnection("127.0.0.1", port, timeout=10, context=unchecked)
deadline = time.monotonic() + patience
while time.monotonic() < deadline:
    try:
        frontend.request("GET", "/metrics")
        page = frontend.getresponse().read()
    except (OSError, http.client.HTTPException):
        break
    if not busy.search(page):
        if is_frontend:
            os.kill(pid, signal.SIGTERM)
        break
    time.sleep(0.02)
"""
_IN_PYTHON = 'command -v python3 >/dev/null || exec sleep 30; exec python3 -IS -c "$@"'

# Field 22 of /proc/1/stat is when the container started, in hundredths of a second since boot.
_HAS_MODEL = """\
else exit 0; fi
models=$(get /v1/models 2>/dev/null) || exit 1
case $models in *'"id"'*) exit 0 ;; esac
read -r now _ </proc/uptime
set -- $(cat /proc/1/stat)
[ $((${now%.*} - ${22} / 100)) -ge 60 ]
"""


def waiting_hook(port: int = 9090) -> Json:
    """A `preStop` handler that returns once the worker on `port` has no request left."""
    return _exec(_DRAIN, port, _WORKER_GAUGES, -1)


def worker_hook(port: int = 9090, account: str = _ACCOUNT) -> Json:
    """`waiting_hook` for a pod that the drain label keeps in discovery: it withdraws its model."""
    return _exec(
        _WITHDRAW + _OWN_PORT + _DRAIN, port, _WORKER_GAUGES, -1, account, json.dumps(WITHDRAWAL)
    )


def has_worker_hook(pod: Json) -> bool:
    containers = (pod.get("spec") or {}).get("containers") or ()
    hooks = ((each.get("lifecycle") or {}).get("preStop") or {} for each in containers)
    return any(json.dumps(WITHDRAWAL) in hook.get("exec", {}).get("command", ()) for hook in hooks)


def frontend_hook(
    port: int = 8000, pid: int = 1, settle_seconds: int = 5, tls: bool = False
) -> Json:
    """A `preStop` handler that stops the frontend at a moment when it has no open request.

    The Service goes on sending it new connections for a part of `settle_seconds`.
    """
    arguments = port, pid, settle_seconds, _FRONTEND_HOOK_SECONDS, int(tls)
    return in_python(_STOP_WHEN_IDLE, *arguments)


def in_python(program: str, *arguments: object) -> Json:
    """A `preStop` handler that only waits 30 seconds where the image has no Python."""
    return _exec(_IN_PYTHON, program, *arguments)


def frontend_has_model(port: int, tls: bool = False) -> Json:
    """A probe that keeps a new frontend out of its Service while it would still answer 404.

    The probe succeeds after a minute, since there may be no worker yet.
    """
    return _exec((_GET_OVER_TLS if tls else _GET) + _HAS_MODEL, port)


def _exec(script: str, *arguments: object) -> Json:
    return {"exec": {"command": ["/bin/sh", "-c", script, "sh", *map(str, arguments)]}}
