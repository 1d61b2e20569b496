"""Resolves a pod's settings from its own labels and the policies that select it."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.api.policy import Policy
from heddle.match.facts import PodFacts
from heddle.match.index import Index
from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.pod import Pod
from heddle.model.taints import Taint, Toleration, tolerated
from heddle.model.wire import NO_LABELS, SHARING, Labels, Record, shared

UNDECIDED = Decision(v=1)
# The partition of an exempt pod that names none: only taints keep it off a node.
ANYWHERE = ""


class Settings(Record, frozen=True, cache_hash=True):
    policies: tuple[Policy, ...]  # the strongest first
    partition: str
    profile: str
    granted: tuple[Toleration, ...]  # tolerations that the pod lacks, and has by policy or for its own partition
    decision: Decision


class Resolver:
    def __init__(self, catalog: Catalog, namespaces: Mapping[str, Labels], config: Config) -> None:
        self._catalog, self._namespaces, self.config = catalog, namespaces, config
        self._exempt = config.exempt
        self.reload()

    def reload(self) -> None:
        """The catalog has changed."""
        self._index = Index[Policy]()
        for policy in self._catalog.policies.valid.values():
            self._index.add(policy, policy.selects)

    def exempt_namespace(self, namespace: str) -> bool:
        return namespace in self._exempt or names.EXEMPT in self._namespaces.get(namespace, NO_LABELS)

    def exempt(self, pod: Pod) -> bool:
        """System pods and node agents, which no policy selects."""
        return self.exempt_namespace(pod.namespace) or pod.static or bool(pod.daemon_set and not pod.requests.gpus)

    def selecting(self, pod: Pod) -> tuple[Policy, ...]:
        if not self._index or self.exempt(pod):
            return ()
        policies = self._index.matching(PodFacts(pod, self._namespaces, UNDECIDED))
        return tuple(sorted(policies, key=lambda policy: (-policy.priority, policy.name)))

    def resolve(self, pod: Pod) -> Settings:
        policies = self.selecting(pod)
        partition = _first(pod.labels.get(names.PARTITION), (policy.partition for policy in policies))
        partition = partition or (ANYWHERE if self.exempt(pod) else names.DEFAULT)
        declared = self._catalog.partitions.valid.get(partition) if partition != names.DEFAULT else None
        granted = _granted(pod.spec.tolerations, policies, declared.marking.taints if declared else ())
        default, named = self.config.default_profile, pod.spec.scheduler_name
        own_profile = None if named in (default, names.DEFAULT_SCHEDULER) else named
        fallback = named if named in self.config.profile_names else default
        profile = _first(own_profile, (policy.profile for policy in policies)) or fallback
        return shared(Settings(policies, partition, profile, granted, Decision(v=1, partition=partition)))


def _first(own: str | None, offered: Iterable[str | None]) -> str | None:
    return own or next(filter(None, offered), None)


@lru_cache(maxsize=SHARING)
def _granted(
    own: tuple[Toleration, ...], policies: tuple[Policy, ...], partition_taints: tuple[Taint, ...]
) -> tuple[Toleration, ...]:
    offered = dict.fromkeys(toleration for policy in policies for toleration in policy.tolerations)
    granted = tuple(toleration for toleration in offered if toleration not in own)
    # A toleration that is already there stands, so that its time limit does.
    return granted + tuple(taint.toleration() for taint in partition_taints if not tolerated(taint, own + granted))
