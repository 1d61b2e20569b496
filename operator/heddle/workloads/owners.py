"""The kinds of owner that Heddle knows: Job, ReplicaSet (and so Deployment) and StatefulSet."""

from collections.abc import Collection, Hashable

from heddle.cluster.stores import Stores
from heddle.model.groups import Job
from heddle.model.pod import Pod
from heddle.model.wire import seconds
from heddle.model.workloads import Selects

Owner = Job | Selects


def owner_of(stores: Stores, pod: Pod) -> Owner | None:
    """None for a bare pod, for another kind of owner, and for one that has not been seen."""
    if pod.owner is None:
        return None
    store = stores.jobs if pod.owner.kind == "Job" else stores.selecting(pod.owner.kind)
    return store.get(f"{pod.namespace}/{pod.owner.name}") if store else None


def owners_of(stores: Stores, pods: Collection[Pod]) -> list[Owner | None]:
    """One for each distinct owner."""
    return [owner_of(stores, pod) for pod in {pod.owner: pod for pod in pods}.values()]


def is_recreated(stores: Stores, pod: Pod) -> bool:
    """Whether a controller is known to replace the pod once it is evicted."""
    return owner_of(stores, pod) is not None


def is_pinned(stores: Stores, pod: Pod) -> bool:
    """Whether its replacement would name a node, and so go there past any scheduler."""
    owner = owner_of(stores, pod)
    return bool(owner and owner.spec.template.spec.node_name)


def succeeded_members(stores: Stores, gang: str, pods: Collection[Pod]) -> int:
    """How many of a gang's members have succeeded and get no successor. `pods` are the others."""
    jobs = {each.key: each for each in owners_of(stores, pods) if isinstance(each, Job)}
    if not jobs:
        return 0
    pod = next(iter(pods))
    naming = [key for key, value in pod.labels.items() if value == gang]
    began = max(seconds(each.metadata.creation_timestamp) for each in jobs.values())
    for job in stores.jobs.group(_namespace_if_complete, pod.namespace):
        template = job.spec.template.metadata
        is_member = gang in (template.annotations.name, *map(template.labels.get, naming))
        # One that had ended before the others began belongs to an earlier run under the same name.
        if is_member and seconds(job.status.completion_time) > began:
            jobs[job.key] = job
    return sum(job.retired for job in jobs.values())


def _namespace_if_complete(job: Job) -> Hashable:
    return job.status.completion_time and job.metadata.namespace
