"""The pods that keep one off a node from elsewhere in its rack or zone."""

from collections.abc import Iterator

from heddle.cluster.allocation import Allocation
from heddle.cluster.constraint_masks import counted_against, counts_in
from heddle.cluster.state import Cluster
from heddle.match.facts import PodFacts
from heddle.match.language import MAX_NUMBER
from heddle.match.terms import Term, terms_of
from heddle.model import names
from heddle.scheduler.queue.pods import QueuedPod


class Conflicts:
    """By anti-affinity, the pod's or theirs, and by a constraint's upper limit. As of when it is made."""

    def __init__(self, cluster: Cluster, queued: QueuedPod) -> None:
        self._cluster, self._facts = cluster, PodFacts(queued.pod, cluster.namespaces, queued.decision)
        self._by_domain: dict[str, dict[int, list[Allocation]]] = {}  # by the domains' label, then code
        for key, allocation in self._find(queued):
            code = cluster.nodes.label(key).codes.item(allocation.slot)
            self._by_domain.setdefault(key, {}).setdefault(code, []).append(allocation)

    def near(self, slot: int) -> list[Allocation]:
        """Those on other nodes that are still there."""
        nodes, allocations = self._cluster.nodes, self._cluster.allocations
        codes = {key: nodes.label(key).codes.item(slot) for key in self._by_domain}
        found = (each for key, code in codes.items() if code for each in self._by_domain[key].get(code, ()))
        return [each for each in dict.fromkeys(found) if each.slot != slot and allocations.get(each.pod.uid) is each]

    def _find(self, queued: QueuedPod) -> Iterator[tuple[str, Allocation]]:
        cluster, pod = self._cluster, queued.pod
        for term in filter(_repels_widely, terms_of(pod.spec.affinity, pod.namespace)):
            yield from ((term.key, each) for each in cluster.counts.select(term.selects))
        for term in filter(_repels_widely, cluster.counts.terms.matching(self._facts) if cluster.counts.terms else ()):
            residents = (each for slot in cluster.counts.slots_with(term) for each in cluster.residents[slot].values())
            yield from (
                (term.key, each) for each in residents if term in terms_of(each.pod.spec.affinity, each.pod.namespace)
            )
        for count in (each for constraint in queued.settings.constraints.hard for each in counts_in(constraint.expr)):
            if count.scope != "NODE" and count.most < MAX_NUMBER:
                key = cluster.config.scopes.key(count.scope)
                yield from ((key, each) for each in cluster.counts.select(counted_against(count, self._facts)))


def _repels_widely(term: Term) -> bool:
    return not (term.attracts or term.weight) and term.key != names.HOSTNAME
