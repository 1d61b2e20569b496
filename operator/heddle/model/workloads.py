"""The few fields that Heddle reads from the objects which own pods."""

from heddle.model.affinity import LabelSelector
from heddle.model.taints import Toleration
from heddle.model.wire import NO_LABELS, Labels, Object, Record


class _TemplateSpec(Record, frozen=True):
    tolerations: tuple[Toleration, ...] = ()


class _Template(Record, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


class _DaemonSetSpec(Record, frozen=True):
    template: _Template = _Template()


class DaemonSet(Object, frozen=True):
    spec: _DaemonSetSpec


class _SelectorSpec(Record, frozen=True):
    selector: LabelSelector | None = None
    replicas: int = 1
    pod_management_policy: str = ""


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


class _BudgetStatus(Record, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class DisruptionBudget(Selects, frozen=True):
    status: _BudgetStatus = _BudgetStatus()

    @property
    def allowed(self) -> int:
        return self.status.disruptions_allowed if self.status.observed_generation >= self.metadata.generation else 0

    @property
    def required_labels(self) -> Labels:
        return self.spec.selector.match_labels if self.spec.selector else NO_LABELS
