"""Findings: the errors and warnings that the rules report about a graph."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from dgd_admission.api.meta import FieldPath, format_path
from dgd_admission.graph.model import Component


class Severity(StrEnum):
    ERROR = "error"
    """The pod would crash, or a limit would be silently ignored."""
    WARNING = "warning"


class Rule(StrEnum):
    ACTIVE_CAP_ABOVE_CAPACITY = "active-cap-above-capacity"
    LIMIT_ABOVE_MAXIMUM = "limit-above-maximum"
    INVALID_LIMIT = "invalid-limit"
    INVALID_THRESHOLD = "invalid-threshold"
    UNUSABLE_TOKEN_BUDGET = "unusable-token-budget"
    LIMIT_ON_FRONTEND = "limit-on-frontend"
    WRONG_CONTAINER = "wrong-container"
    LIMIT_IGNORED_BY_RUNTIME = "limit-ignored-by-runtime"
    FLAG_UNSUPPORTED = "flag-unsupported"
    MALFORMED_FLAG = "malformed-flag"
    QUEUE_WITHOUT_ENGINE_LIMIT = "queue-without-engine-limit"
    GATE_ABOVE_ACTIVE_CAP = "gate-above-active-cap"
    WAITING_ABOVE_REQUEST_LIMIT = "waiting-above-request-limit"
    LONG_QUEUE = "long-queue"
    PREFILL_LIMIT_UNDER_ROUND_ROBIN = "prefill-limit-under-round-robin"
    ENGINE_REJECTS_BEFORE_GATE = "engine-rejects-before-gate"
    LIMIT_NOT_EXPRESSIBLE = "limit-not-expressible"
    GATE_NEVER_FILLS = "gate-never-fills"
    VARIABLE_NOT_PASSED = "variable-not-passed"
    UNKNOWN_VARIABLE = "unknown-variable"
    UNKNOWN_COMPONENT = "unknown-component"
    SHADOWED_VALUE = "shadowed-value"
    UNRESOLVED_VALUE = "unresolved-value"
    CAPACITY_UNKNOWN = "capacity-unknown"
    MANIFEST_OVERRIDES_POLICY = "manifest-overrides-policy"
    LIVE_WITHOUT_FRONTEND = "live-without-frontend"
    LIVE_ADMIN_API_CLOSED = "live-admin-api-closed"
    LIVE_DROPS_MODEL = "live-drops-model"
    LIVE_ON_OLD_DYNAMO = "live-on-old-dynamo"
    LIVE_WITHOUT_BOOKINGS = "live-without-bookings"
    LIVE_WITHOUT_HTTP = "live-without-http"
    LIVE_WITHOUT_KV_ROUTER = "live-without-kv-router"
    LIVE_WITHOUT_KV_USE = "live-without-kv-use"
    LIVE_WITHOUT_LATENCIES = "live-without-latencies"
    LIVE_WITHOUT_OBJECTIVE = "live-without-objective"
    LIVE_WITHOUT_SIZES = "live-without-sizes"
    LIVE_WORKER_MAY_STAY_BUSY = "live-worker-may-stay-busy"
    IGNORED_WITHOUT_LIVE = "ignored-without-live"
    UNKNOWN_MODEL = "unknown-model"
    FRONTEND_IN_TWO_CLASSES = "frontend-in-two-classes"
    ONLY_ONE_CLASS = "only-one-class"
    CLASSES_WITHOUT_SHARED_BOOKINGS = "classes-without-shared-bookings"
    CLASS_ITL_OVERRULED = "class-itl-overruled"
    PLANNER_MISSES_DEMAND = "planner-misses-demand"
    UNGUARDED_FRONTEND = "unguarded-frontend"
    INVALID_PORT = "invalid-port"
    INVALID_FIELD = "invalid-field"
    UNPROTECTED_POOL = "unprotected-pool"


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    component: str
    path: FieldPath
    """The field of the DGD; its last keys may not exist yet. `format_path` prints it."""
    message: str
    """The values, what follows from them, and the fix."""
    near: str = field(default="", compare=False)
    """Text to look for where the field is a script of several lines."""
    subject: tuple[object, ...] = field(default=(), compare=False)
    """The faulty values, which tell errors apart. If it is empty, the message does that."""

    def __str__(self) -> str:
        component = f"{self.component}: " if self.component else ""
        return f"{component}{format_path(self.path)}: {self.message} [{self.rule}]"


def warning(
    rule: Rule, message: str, about: Component | None = None, at: FieldPath = ()
) -> Finding:
    """Returns a warning at the given field, or else at the component, or else at the spec."""
    name, path = (about.name, about.path) if about else ("", ("spec",))
    return Finding(rule, Severity.WARNING, name, at or path, message)


def new_errors(old: Iterable[Finding], new: Iterable[Finding]) -> list[Finding]:
    """Returns the errors that an update introduces.

    Paths are not compared: an error is not new just because its list was reordered, or its DGD was
    rewritten in the other API version.
    """

    def identity(finding: Finding) -> tuple[object, ...]:
        return finding.rule, finding.component, finding.subject or finding.message

    before = Counter(identity(finding) for finding in old if finding.severity == Severity.ERROR)
    introduced = []
    for finding in new:
        if finding.severity == Severity.ERROR:
            before[identity(finding)] -= 1
            if before[identity(finding)] < 0:
                introduced.append(finding)
    return introduced
