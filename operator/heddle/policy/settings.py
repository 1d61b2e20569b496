"""Resolves a pod's settings from its own labels and the policies that select it."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TypeVar

from msgspec.structs import replace

from heddle.api.catalog import Catalog
from heddle.api.config import Config
from heddle.api.policy import MAX_GANG, Policy
from heddle.match.facts import PodFacts
from heddle.match.index import Index
from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.pod import Pod
from heddle.model.taints import Taint, Toleration, tolerated
from heddle.model.wire import NO_LABELS, SHARING, Labels, Object, Record, shared
from heddle.policy import constraints, identity
from heddle.policy.gangs import GangSpec, declared_gang, gang_of
from heddle.queues.tree import Tree

T = TypeVar("T")

UNDECIDED = Decision(v=1)
# The partition of an exempt pod that names none: only taints keep it off a node.
ANYWHERE = ""


class Protection(Record, frozen=True, cache_hash=True):
    """What keeps preemption and reclaim off a pod. It follows the policies as they are, also once the pod runs."""

    lasting: bool = False  # it is not preemptible
    min_runtime: int = 0

    def within(self, decision: Decision) -> "Protection":
        """A gang goes whole, so its members keep the protection that they were placed with for one another's sake."""
        return Protection(True, self.min_runtime) if decision.protected and decision.gang else self


UNPROTECTED = Protection()


class Settings(Record, frozen=True, cache_hash=True):
    policies: tuple[Policy, ...]  # the strongest first
    partition: str
    lenders: frozenset[str]  # the shared partitions that it may borrow from
    profile: str
    granted: tuple[Toleration, ...]  # tolerations that the pod lacks, and has by policy or for its own partition
    constraints: constraints.Gathered
    gang: GangSpec | None
    batched: bool  # its application's waiting pods are placed together
    evicts: Policy | None  # the policy that has it moved once it is misplaced
    protection: Protection
    decision: Decision


def deciding_policy(
    policies: tuple[Policy, ...], field: Callable[[Policy], object], *, pod_has_own: bool
) -> Policy | None:
    """A single value is an enforced policy's, or else the pod's own, or else the strongest policy's."""
    for policy in policies:
        if field(policy) is not None:
            return policy if policy.enforced or not pod_has_own else None
    return None


def choose(own: T | None, policies: tuple[Policy, ...], field: Callable[[Policy], T | None]) -> T | None:
    policy = deciding_policy(policies, field, pod_has_own=own is not None) if policies else None
    return field(policy) if policy else own


class Resolver:
    """Its answers follow from the pod, the catalog and the namespaces alone. It remembers no pod."""

    def __init__(
        self,
        catalog: Catalog,
        namespaces: Mapping[str, Labels],
        daemon_sets: Mapping[str, Object],
        config: Config,
        tree: Tree,
    ) -> None:
        self._catalog, self._namespaces, self.config = catalog, namespaces, config
        self._daemon_sets, self._exempt = daemon_sets, config.exempt
        self.reload(tree)

    def reload(self, tree: Tree) -> None:
        """The catalog has changed."""
        self._tree = tree
        self._shared = [partition for partition in self._catalog.partitions.valid.values() if partition.shared]
        self._index, self._naming, self._protecting = Index[Policy](), Index[Policy](), Index[Policy]()
        for policy in self._catalog.policies.valid.values():
            self._index.add(policy, policy.selects)
            if _names(policy):
                self._naming.add(policy, policy.selects)
            if _protects(policy):
                self._protecting.add(policy, policy.selects)

    def exempt_namespace(self, namespace: str) -> bool:
        return namespace in self._exempt or names.EXEMPT in self._namespaces.get(namespace, NO_LABELS)

    def exempt(self, pod: Pod) -> bool:
        """System pods and node agents, which no policy selects."""
        if self.exempt_namespace(pod.namespace) or pod.static:
            return True
        if not (pod.owner and pod.daemon_set) or pod.requests.gpus or pod.spec.resource_claims:
            return False
        owner = self._daemon_sets.get(pod.daemon_set)
        return bool(pod.node or (owner and owner.metadata.uid == pod.owner.uid))

    def selecting(self, pod: Pod) -> tuple[Policy, ...]:
        return self._matching(self._index, pod)

    def resolve(self, pod: Pod) -> Settings:
        policies = self.selecting(pod)
        queue = self._queue(pod, choose(pod.labels.get(names.QUEUE) or None, policies, lambda policy: policy.queue))
        partition = choose(pod.labels.get(names.PARTITION) or None, policies, lambda policy: policy.partition)
        if partition is None:
            queue_node = self._tree.nodes.get(queue)
            partition = (queue_node and queue_node.default_partition) or names.DEFAULT if queue else ANYWHERE
        declared = self._catalog.partitions.valid.get(partition) if partition != names.DEFAULT else None
        decision, gang = _decide(pod, policies, partition, queue)
        protection = _protection(policies)
        if protection.lasting:
            decision = replace(decision, protected=True)
        own_placement = pod.annotations.get(names.PLACEMENT, "").strip() or None
        execution = choose(None, policies, lambda policy: policy if policy.during_execution else None)
        settings = Settings(
            policies=policies,
            partition=partition,
            lenders=self._lenders(pod, policies) if self._shared and partition == names.DEFAULT else frozenset(),
            profile=self._profile(pod, policies),
            granted=_granted(pod.spec.tolerations, policies, declared.node_settings.taints if declared else ()),
            constraints=constraints.gather(policies, own_placement, decision.tags, decision.app_tags),
            gang=gang,
            batched=choose(None, policies, lambda policy: policy.handler) == "Processor",
            evicts=execution if execution and execution.during_execution == "Evict" else None,
            protection=protection,
            decision=decision,
        )
        return shared(settings)

    def observe(self, pod: Pod) -> Decision:
        """What stands in for the decision of a pod that another scheduler placed."""
        decision, gang = _decide(pod, self._matching(self._naming, pod), "", self._queue(pod, None))
        # A gang whose minimum is not known has no surplus, and so is evicted whole.
        return shared(replace(decision, gang_size=gang.size or MAX_GANG) if gang else decision)

    def protection(self, pod: Pod, decision: Decision) -> Protection:
        return _protection(self._matching(self._protecting, pod)).within(decision)

    def current_queue(self, pod: Pod, decision: Decision) -> str:
        """A pod that was charged to `default` for lack of a Queue moves to the one that admits it now."""
        if decision.queue != names.DEFAULT or self._serving(pod.namespace) in ("", names.DEFAULT):
            return decision.queue
        named = self.resolve(pod).decision.queue
        admitting = self._tree.admitting(pod.namespace, self._namespaces.get(pod.namespace, NO_LABELS))
        return named if named in admitting and not self._tree.nodes[named].children else self._serving(pod.namespace)

    def basis(self) -> dict[str, object]:
        """By namespace: while this stays equal, so does all that `observe` and `protection` say of its pods."""
        policies = tuple(each for each in self._catalog.policies.valid.values() if _names(each) or _protects(each))
        return {name: (policies, policies and labels, self._serving(name)) for name, labels in self._namespaces.items()}

    def _serving(self, namespace: str) -> str:
        if self.exempt_namespace(namespace):
            return ""
        return next(iter(self._tree.admitting(namespace, self._namespaces.get(namespace, NO_LABELS))))

    def _queue(self, pod: Pod, named: str | None) -> str:
        return "" if self.exempt(pod) else named or self._serving(pod.namespace)

    def _lenders(self, pod: Pod, policies: tuple[Policy, ...]) -> frozenset[str]:
        allowed = choose(None, policies, lambda policy: policy.borrow)
        if pod.driver if allowed is None else not allowed:
            return frozenset()
        facts = PodFacts(pod, self._namespaces, UNDECIDED)
        return frozenset(partition.name for partition in self._shared if partition.admits.matches(facts))

    def _matching(self, index: Index[Policy], pod: Pod) -> tuple[Policy, ...]:
        if not index or self.exempt(pod):
            return ()
        policies = index.matching(PodFacts(pod, self._namespaces, UNDECIDED))
        return tuple(sorted(policies, key=lambda policy: (not policy.enforced, -policy.priority, policy.name)))

    def _profile(self, pod: Pod, policies: tuple[Policy, ...]) -> str:
        default, named = self.config.default_profile, pod.spec.scheduler_name
        own = None if named in (default, names.DEFAULT_SCHEDULER) else named
        return choose(own, policies, lambda policy: policy.profile) or (
            named if named in self.config.profile_names else default
        )


def _names(policy: Policy) -> bool:
    return bool(policy.app or policy.tags or policy.gang)


def _protects(policy: Policy) -> bool:
    return policy.preemptible is not None or policy.min_runtime is not None


def _protection(policies: tuple[Policy, ...]) -> Protection:
    if not any(map(_protects, policies)):
        return UNPROTECTED
    lasting = choose(None, policies, lambda policy: policy.preemptible) is False
    return shared(Protection(lasting, choose(None, policies, lambda policy: policy.min_runtime) or 0))


def _decide(pod: Pod, policies: tuple[Policy, ...], partition: str, queue: str) -> tuple[Decision, GangSpec | None]:
    own_tags = identity.split_tags(pod.annotations.get(names.TAGS, ""))
    given = [tag for policy in policies if policy.enforced or not own_tags for tag in policy.tags]
    named, declared = choose(pod.labels.get(names.APP) or None, policies, lambda policy: policy.app), declared_gang(pod)
    gang = gang_of(pod, declared, policies, named)
    decision = Decision(
        v=1,
        partition=partition,
        queue=queue,
        app=named or (declared.name if declared else identity.implied_app(pod)) or (gang.name if gang else ""),
        gang=gang.name if gang else "",
        tags=tuple(sorted({*own_tags, *given})) if given else own_tags,
        app_tags=identity.split_tags(pod.annotations.get(names.APP_TAGS, "")),
    )
    return decision, gang


@lru_cache(maxsize=SHARING)
def _granted(
    own: tuple[Toleration, ...], policies: tuple[Policy, ...], partition_taints: tuple[Taint, ...]
) -> tuple[Toleration, ...]:
    offered = dict.fromkeys(toleration for policy in policies for toleration in policy.tolerations)
    granted = tuple(toleration for toleration in offered if toleration not in own)
    # A toleration that is already there stands, so that its time limit does.
    return granted + tuple(taint.toleration() for taint in partition_taints if not tolerated(taint, own + granted))
