"""Prometheus metrics. Labels come from fixed sets or name Heddle's resources; none names a pod, node or namespace."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from heddle.engine import measures
from heddle.engine.engine import Engine
from heddle.model.faults import Stage

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600, 3600)
LEADER = Gauge("heddle_leader", "1 while this process holds the Lease.", registry=REGISTRY)
BIND_SECONDS = Histogram(
    "heddle_bind_duration_seconds", "From choosing a pod's node to its binding.", buckets=_SECONDS, registry=REGISTRY
)
WAIT_SECONDS = Histogram(
    "heddle_pod_wait_seconds",
    "From a pod's creation, to the second, to its binding.",
    buckets=_SECONDS[4:],
    registry=REGISTRY,
)
LOOP_LAG = Histogram(
    "heddle_loop_lag_seconds", "How late the event loop runs a timer.", buckets=_SECONDS[:7], registry=REGISTRY
)
EVICTIONS = Counter("heddle_evictions_total", "Pods evicted.", ["cause"], registry=REGISTRY)
API_ERRORS = Counter(
    "heddle_api_errors_total",
    "Failed requests to the API server, but for 404. Code 0 is no answer.",
    ["code"],
    registry=REGISTRY,
)
FAULTS = Counter(
    "heddle_faults_total",
    "Exceptions that each failed one job, object or round, by `stage`: intake, attempt, plugin or loop.",
    ["stage"],
    registry=REGISTRY,
)

# A series that first appears with the value 1 shows no increase.
for code in (0, 409, 429, 500):
    API_ERRORS.labels(code)
for stage in Stage:
    FAULTS.labels(stage)
for cause in (
    "TaintEviction",
    "Preempted",
    "Reclaimed",
    "Drained",
    "PlacementViolated",
    "GangIncomplete",
    "Resized",
    "BudgetOverridden",
):
    EVICTIONS.labels(cause)

_GAUGES = (
    ("heddle_waiting_pods", "Pods that wait, by the reason in their condition.", ["reason"], measures.waiting_pods),
    ("heddle_resources_not_ready", "Heddle's resources that are not Ready.", ["kind"], measures.resources_not_ready),
    (
        "heddle_partition_resource",
        "A partition's `capacity` and what is `used` and `held`, in cores, bytes or GPUs.",
        ["partition", "resource", "figure"],
        measures.partition_resources,
    ),
    (
        "heddle_queue_resource",
        "What a queue is `guaranteed`, its `maximum`, and what it has `used`, `held` and `borrowed`.",
        ["queue", "partition", "resource", "figure"],
        measures.queue_resources,
    ),
)


def count_fault(stage: Stage, _: Exception) -> None:
    FAULTS.labels(stage).inc()


class ClusterState(Collector):
    """Only the leader reports these, so that sums over replicas are right."""

    engine: Engine | None = None

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, documentation, labels, measure in _GAUGES:
            family = GaugeMetricFamily(name, documentation, labels=labels)
            for sample in measure(self.engine) if self.engine else ():
                family.add_metric(*sample)
            yield family


CLUSTER = ClusterState()
REGISTRY.register(CLUSTER)
