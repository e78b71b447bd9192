"""The operator's own metrics. No label contains a user's text, so the series are bounded."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

INFO = Gauge("dgd_admission_info", "The version and operating mode.", ["version", "mode"])
LEADER = Gauge("dgd_admission_leader", "1 on the replica that holds the Lease.")
RECONCILES = Counter(
    "dgd_admission_reconciles_total", "Reconciles of a graph or policy.", ["queue", "result"]
)
RECONCILE_SECONDS = Histogram(
    "dgd_admission_reconcile_duration_seconds", "A reconcile's time.", ["queue"], buckets=_SECONDS
)
QUEUE_DEPTH = Gauge("dgd_admission_queue_depth", "Objects queued or in a reconcile.", ["queue"])
WRITES = Counter("dgd_admission_writes_total", "Writes made as the leader.", ["kind"])
REVIEWS = Counter(
    "dgd_admission_reviews_total", "Admission requests answered.", ["webhook", "result"]
)
REVIEW_SECONDS = Histogram(
    "dgd_admission_review_duration_seconds", "The time of an answer.", ["webhook"], buckets=_SECONDS
)
WATCH_AGE = Gauge("dgd_admission_watch_age_seconds", "The longest silence of any watch.")
CERTIFICATE_EXPIRY = Gauge(
    "dgd_admission_certificate_expiry_timestamp_seconds", "When the served certificate expires."
)
TUNED_POLICIES = Gauge(
    "dgd_admission_tuned_policies", "Policies by the reason of their tuning.", ["reason"]
)
