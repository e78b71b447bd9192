"""How the guard starts and drains, and how its frontend waits for that."""

from dgd_admission.api.names import Json
from dgd_admission.injection.drain import in_python
from dgd_admission.standalone.guard import DRAINING_PATH, GuardLayout

CONFIGURATION_VARIABLE = "GUARD_CONFIGURATION"

# SIGUSR1 makes HAProxy answer with `Connection: close`. It would then wait for idle connections
# too, so it is ended once it has had no connection to the frontend for five seconds. The official
# image stops with SIGUSR1, and others with SIGTERM.
_RUN = f"""\
trap 'draining=1' TERM USR1
printf %s "${CONFIGURATION_VARIABLE}" | haproxy -db -f /dev/stdin &
guard=$!
[ -n "$draining" ] || wait $guard
[ -n "$draining" ] || exit 1
kill -USR1 $guard
quiet=
while [ "$quiet" != ..... ]; do
  sleep 1
  if grep -q ":$1 01 " /proc/net/tcp; then quiet=; else quiet=$quiet.; fi
done
kill $guard 2>/dev/null
wait
"""

# The hook waits until the draining guard exits and so closes this connection. A failed probe also
# runs the hook, while the guard is not draining; the hook then gives up after five seconds.
_OUTLAST_GUARD = """\
import http.client, sys, time
guard = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=10)
try:
    for _ in range(10):
        time.sleep(0.5)
        guard.request("GET", sys.argv[2])
        reply = guard.getresponse()
        reply.read()
        if reply.status == 200 and guard.sock:
            guard.sock.settimeout(None)
            guard.sock.recv(1)
            break
except (OSError, http.client.HTTPException):
    pass
"""


def command(layout: GuardLayout) -> list[str]:
    """Runs HAProxy on the configuration in `CONFIGURATION_VARIABLE`. It writes no file."""
    return ["/bin/sh", "-c", _RUN, "guard", f"{layout.frontend:04X}"]


def frontend_hook(layout: GuardLayout) -> Json:
    """A `preStop` handler that keeps the frontend running until its guard has drained."""
    return in_python(_OUTLAST_GUARD, layout.admin, DRAINING_PATH)
