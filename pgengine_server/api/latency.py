"""What this process measures of its own answers, for `/metrics`."""

from prometheus_client import Histogram

QUERY_SECONDS = Histogram(
    "pgengine_query_seconds",
    "Time that this API process took to answer an action query.",
    buckets=(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
    registry=None,
)
