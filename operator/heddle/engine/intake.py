"""Takes objects from the API server in, and keeps all that follows from them up to date."""

from collections import defaultdict, deque
from collections.abc import Callable

from msgspec.structs import replace

from heddle.api import kinds
from heddle.cluster.allocation import State
from heddle.cluster.inventory import Inventory
from heddle.engine.device_counts import with_device_capacity, with_device_requests
from heddle.engine.labeller import Labeller
from heddle.framework.profile import stage_of
from heddle.framework.reasons import Change
from heddle.model import names
from heddle.model.decision import Decision, decode_decision
from heddle.model.devices import ResourceClaim
from heddle.model.faults import Faults, Stage
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.wire import Json, Labels
from heddle.queues.tree import Tree
from heddle.scheduler.scheduler import Scheduler

BATCH = 500  # pods that are looked at again in one go


class Intake:
    """Each bound pod has an allocation, and each waiting pod of Heddle's is with the scheduler.

    A change of resources, namespaces or devices can bear on every pod, so it is only noted, and `catch_up` follows it
    in pieces. Nothing may be decided until that is done.
    """

    def __init__(
        self, scheduler: Scheduler, labeller: Labeller, faults: Faults, resized: Callable[[Pod], None]
    ) -> None:
        """`resized` is told of each running pod whose requests have changed, as it was before."""
        self._resized = resized
        self.scheduler, self.cluster, self.faults = scheduler, scheduler.cluster, faults
        self._labeller, self._queue = labeller, scheduler.queue
        self.pods: dict[str, Pod] = {}  # by uid
        self.nodes: dict[str, Node] = {}
        self.changes = 0  # of the kinds that a status may show
        self._settings_changed = self._devices_changed = False
        self._outdated = deque[str]()  # the uids of the pods that are yet to be looked at again
        self._pods_by_claim: dict[str, dict[str, None]] = defaultdict(dict)  # by ResourceClaim, then by uid
        self._rehomed: dict[str, None] = {}  # the uids of the pods that have left the queue in their decision
        self._daemon_sets: set[str] = set()
        self._basis = scheduler.resolver.basis()

    @property
    def behind(self) -> bool:
        return self._settings_changed or self._devices_changed or bool(self._outdated)

    def catch_up(self) -> bool:
        """Does one piece. Returns whether pods' settings may have changed."""
        if self._devices_changed:
            self._devices_changed = False
            self._take_stock()
        changed, self._settings_changed = self._settings_changed, False
        if changed:
            self._mark_outdated()
            self._queue.activate_all()
        for _ in range(min(BATCH, len(self._outdated))):
            self._look_again(self._outdated.popleft())
        return changed

    def declare(self, kind: kinds.Kind, bodies: list[Json]) -> bool:
        """Takes the complete list of one kind of Heddle's resources. Returns whether any spec changed."""
        catalog = self.cluster.catalog
        self.changes += 1
        if changed := catalog.by_kind[kind].replace(bodies, self.faults):
            self._settings_changed = True
            if kind is kinds.QUEUE:
                self.cluster.set_queues(Tree(catalog.queues.valid))
            self.scheduler.resolver.reload(self.cluster.usage.tree)
            if kind in (kinds.PARTITION, kinds.ATTRIBUTE):
                self._labeller.desired.reload()
        return changed

    def put_namespace(self, name: str, labels: Labels) -> None:
        before = self.cluster.namespaces.get(name)
        self.cluster.namespaces[name] = labels
        self._basis.pop(name, None)
        # Namespaces come and go all day, and one without pods changes nothing.
        if before != labels and any(pod.namespace == name for pod in self.pods.values()):
            self.cluster.counts.namespaces_changed()
            self._settings_changed = True
            self.changes += 1

    def drop_namespace(self, name: str) -> None:
        del self.cluster.namespaces[name]
        self.cluster.counts.namespaces_changed()

    def daemon_sets_changed(self) -> None:
        """A waiting pod is exempt as a DaemonSet's only once that DaemonSet has been seen."""
        if (known := self.cluster.stores.daemon_sets.keys()) != self._daemon_sets:
            self._daemon_sets, self._settings_changed = set(known), True

    def devices_changed(self) -> None:
        self._devices_changed = True

    def set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        old = self.cluster.devices.claims.get(key)
        self.cluster.devices.set_claim(key, claim)
        if old and old.status.allocation and not (claim and claim.status.allocation):
            self._queue.notice(Change.DEVICES)
        for uid in list(self._pods_by_claim.get(key, ())):
            self.put_pod(self.pods[uid])
            self.scheduler.claim_changed(uid)

    def put_node(self, node: Node) -> None:
        node = with_device_capacity(self.cluster, node)
        before = self.nodes.get(node.name)
        self.nodes[node.name] = node
        changed = not (before and node.same_as(before))
        if changed:
            self.cluster.put_node(node)
            self._queue.notice(Change.NODE)
        if node.images != (images := before.images if before else ()):
            self.cluster.images.replace(self.cluster.slot(node.name), images, node.images)
        self._labeller.put(node, changed)

    def drop_node(self, name: str) -> None:
        self.cluster.images.replace(self.cluster.slot(name), self.nodes.pop(name).images, ())
        self._labeller.drop(name)
        self.cluster.drop_node(name)
        self._queue.notice(Change.NODE)

    def put_pod(self, pod: Pod) -> None:
        known = self.pods.get(pod.uid)
        try:
            pod = with_device_requests(self.cluster, pod)
            if pod == known:
                return
            self._remember(pod, known)
            self._pass_on(pod)
            if not known:
                self._learn_shape(pod)
        except Exception as error:
            self._remember(pod, self.pods.get(pod.uid))
            self._pass_on_stand_in(pod, error)

    def drop_pod(self, uid: str) -> None:
        self._forget_claims(self.pods.pop(uid))
        self.changes += 1
        self._rehomed.pop(uid, None)
        self.scheduler.withdraw(uid)
        self.scheduler.evictions.forget(uid)
        self._labeller.deadlines.forget(uid)
        if allocation := self.cluster.allocations.get(uid):
            self.cluster.remove(allocation)
            self.scheduler.hints.freed(allocation)

    def _remember(self, pod: Pod, known: Pod | None) -> None:
        if known:
            self._forget_claims(known)
        for key in pod.claims:
            self._pods_by_claim[key][pod.uid] = None
        if not self.pods:  # there is nothing to look at again
            self._basis = self.scheduler.resolver.basis()
        self.pods[pod.uid] = pod
        self.changes += 1

    def _forget_claims(self, pod: Pod) -> None:
        for key in pod.claims:
            self._pods_by_claim[key].pop(pod.uid, None)
            if not self._pods_by_claim[key]:
                del self._pods_by_claim[key]

    def _pass_on(self, pod: Pod) -> None:
        if pod.node:
            self._put_bound(pod, self._decision(pod))
        elif pod.deleting:
            self.scheduler.withdraw(pod.uid)
        elif pod.spec.scheduler_name in self.scheduler.profiles:
            self.scheduler.submit(pod)

    def _pass_on_stand_in(self, pod: Pod, error: Exception) -> None:
        self._pass_on(pod.stand_in(self.faults.record(stage_of(error, Stage.INTAKE), f"pod {pod}", error)))

    def _learn_shape(self, pod: Pod) -> None:
        if queued := self._queue.pods.get(pod.uid):
            self.cluster.shapes.see(pod, queued.settings.partition)
        elif pod.node in self.nodes:
            self.cluster.shapes.see(pod, self.nodes[pod.node].partition)

    def _take_stock(self) -> None:
        stores = self.cluster.stores
        affected = self.cluster.devices.stock(Inventory(stores.slices.values(), stores.device_classes))
        for node in list(self.nodes.values()):
            if with_device_capacity(self.cluster, node) is not node:
                self.put_node(node)
        waiting = [uid for uid, queued in self._queue.pods.items() if queued.pod.claims]
        for uid in waiting + [uid for key in sorted(affected) for uid in self._pods_by_claim.get(key, ())]:
            self.put_pod(self.pods[uid])
        self._queue.notice(Change.DEVICES)

    def _mark_outdated(self) -> None:
        before, self._basis = self._basis, self.scheduler.resolver.basis()
        changed = {name for name, basis in self._basis.items() if before.get(name) != basis}
        running = [uid for uid, pod in self.pods.items() if pod.node and pod.namespace in changed] if changed else []
        self._outdated = deque(dict.fromkeys([*self._outdated, *running, *self._rehomed, *self._queue.pods]))

    def _look_again(self, uid: str) -> None:
        """A running pod is given the decision and the protection that a restart would work out now."""
        pod, allocation = self.pods.get(uid), self.cluster.allocations.get(uid)
        if pod is None:
            return
        self.changes += 1
        try:
            known = allocation and (allocation.decision, allocation.protection)
            decision = self._decision(pod) if pod.node else None
            if not decision or known != (decision, self.scheduler.resolver.protection(pod, decision)):
                self._pass_on(pod)
        except Exception as error:
            self._pass_on_stand_in(pod, error)

    def _decision(self, pod: Pod) -> Decision:
        stored = decode_decision(pod.annotations[names.DECISION]) if names.DECISION in pod.annotations else None
        if stored is None:
            return self.scheduler.resolver.observe(pod)
        if (queue := self.scheduler.resolver.current_queue(pod, stored)) == stored.queue:
            return stored
        self._rehomed[pod.uid] = None
        return replace(stored, queue=queue, protected=False)  # nobody has checked it against that queue's guarantee

    def _put_bound(self, pod: Pod, decision: Decision) -> None:
        cluster, evictions = self.cluster, self.scheduler.evictions
        self.scheduler.forget(pod.uid)
        slot, before = cluster.slot(pod.node), cluster.allocations.get(pod.uid)
        protection = self.scheduler.resolver.protection(pod, decision)
        if not (before and before.protection == protection and cluster.update_in_place(before, pod, decision, slot)):
            if before:
                cluster.remove(before)
            state = State.TERMINATING if evictions.is_going(pod) else State.BOUND
            cluster.allocate(pod, decision, slot, state, protection)
            if before:
                self.scheduler.hints.freed(before)
            if before and before.pod.node and pod.requests != before.pod.requests:
                self._resized(before.pod)
            self._queue.notice(Change.POD_CAME)
        self._queue.notice(Change.SURPLUS)
        evictions.observe(cluster.allocations[pod.uid])
        self._labeller.watch_deadline(pod)
