"""The objects that tell a gang's size: other schedulers' PodGroups, and Jobs."""

from datetime import datetime

from heddle.model import names
from heddle.model.quantity import amount
from heddle.model.resources import Resource
from heddle.model.wire import NO_LABELS, Labels, Object, Record
from heddle.model.workloads import Template

# Each convention, with the versions that it may be served under.
COSCHEDULING = (Resource("scheduling.x-k8s.io/v1alpha1", "podgroups"),)
OLD_COSCHEDULING = (Resource("scheduling.sigs.k8s.io/v1alpha1", "podgroups"),)
VOLCANO = (Resource("scheduling.volcano.sh/v1beta1", "podgroups"),)
NATIVE = tuple(Resource(f"scheduling.k8s.io/{version}", "podgroups") for version in ("v1beta1", "v1alpha3", "v1alpha2"))
NATIVE_WORKLOADS = (Resource("scheduling.k8s.io/v1alpha1", "workloads"),)
CONVENTIONS = (COSCHEDULING, OLD_COSCHEDULING, VOLCANO, NATIVE, NATIVE_WORKLOADS)


class _GangPolicy(Record, frozen=True):
    min_count: int = 1


class _Policy(Record, frozen=True):
    gang: _GangPolicy = _GangPolicy()


class _Part(Record, frozen=True):
    name: str
    policy: _Policy = _Policy()


class _Key(Record, frozen=True):
    key: str


class _Constraints(Record, frozen=True):
    topology: tuple[_Key, ...] = ()


class _GroupSpec(Record, frozen=True):
    """The fields of all conventions, each of which fills in its own."""

    min_member: int = 1
    min_resources: dict[str, int | str] = {}
    scheduling_policy: _Policy = _Policy()
    scheduling_constraints: _Constraints = _Constraints()
    pod_groups: tuple[_Part, ...] = ()


class PodGroup(Object, frozen=True):
    spec: _GroupSpec = _GroupSpec()

    def size(self, part: str) -> int:
        policy = next((each.policy for each in self.spec.pod_groups if each.name == part), self.spec.scheduling_policy)
        return max(self.spec.min_member, policy.gang.min_count)

    @property
    def resources(self) -> dict[str, int]:
        """Its minResources, less what Volcano lists there for its quota."""
        listed = self.spec.min_resources.items()
        return {
            key: amount(key, str(text))
            for key, text in listed
            if not key.startswith(("requests.", "limits.", "count/"))
        }

    def __post_init__(self) -> None:
        _ = self.resources  # a malformed quantity makes the object unreadable now, and does not fail a cycle later

    @property
    def within(self) -> str | None:
        return next((each.key for each in self.spec.scheduling_constraints.topology), None)


class _GroupAnnotations(Record, frozen=True, rename={"name": names.VOLCANO_GROUP[0]}):
    """The others could hold anything, and would end up in snapshots."""

    name: str = ""


class _TemplateMeta(Record, frozen=True):
    labels: Labels = NO_LABELS
    annotations: _GroupAnnotations = _GroupAnnotations()


class _JobTemplate(Template, frozen=True):
    metadata: _TemplateMeta = _TemplateMeta()


class _JobSpec(Record, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    template: _JobTemplate = _JobTemplate()


class _JobStatus(Record, frozen=True):
    succeeded: int = 0
    completion_time: datetime | None = None


class Job(Object, frozen=True):
    spec: _JobSpec
    status: _JobStatus = _JobStatus()

    @property
    def at_once(self) -> int:
        """How many pods it runs at a time, from now on."""
        spec, succeeded = self.spec, self.status.succeeded
        left = spec.parallelism if spec.completions is None else spec.completions
        return max(min(spec.parallelism, left - succeeded), 0)

    @property
    def retired(self) -> int:
        """How many of the pods that it first ran at a time have succeeded, and get no successor."""
        spec = self.spec
        return min(spec.parallelism, spec.completions or spec.parallelism) - self.at_once
