"""The few fields that Heddle reads from the objects which own pods."""

from heddle.model.affinity import LabelSelector
from heddle.model.pod import Health, Pod
from heddle.model.taints import Toleration
from heddle.model.wire import NO_LABELS, Labels, Object, Record


class _TemplateSpec(Record, frozen=True):
    tolerations: tuple[Toleration, ...] = ()
    node_name: str = ""


class Template(Record, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


class _DaemonSetSpec(Record, frozen=True):
    template: Template = Template()


class DaemonSet(Object, frozen=True):
    spec: _DaemonSetSpec


class _SelectorSpec(Record, frozen=True):
    selector: LabelSelector | None = None
    replicas: int = 1
    pod_management_policy: str = ""
    template: Template = Template()


class Selects(Object, frozen=True):
    """A ReplicaSet or StatefulSet."""

    spec: _SelectorSpec

    @property
    def at_once(self) -> int:
        """How many pods it creates before it waits for any to run."""
        return 1 if self.spec.pod_management_policy == "OrderedReady" else self.spec.replicas


class _MapSpec(Record, frozen=True):
    selector: Labels = NO_LABELS


class SelectsByMap(Object, frozen=True):
    """A Service or ReplicationController."""

    spec: _MapSpec = _MapSpec()

    @property
    def required_labels(self) -> Labels:
        return self.spec.selector


class _BudgetSpec(Record, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Record, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: _BudgetSpec
    status: _BudgetStatus = _BudgetStatus()

    def counts(self, pod: Pod) -> bool:
        """Whether the Eviction API takes the eviction of a pod that it selects out of what is `allowed`."""
        if pod.health is not Health.UNREADY:
            return pod.health is Health.READY
        is_met = self.status.current_healthy >= self.status.desired_healthy > 0
        return not (is_met or self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")

    @property
    def allowed(self) -> int:
        return self.status.disruptions_allowed if self.status.observed_generation >= self.metadata.generation else 0

    @property
    def required_labels(self) -> Labels:
        return self.spec.selector.match_labels if self.spec.selector else NO_LABELS
