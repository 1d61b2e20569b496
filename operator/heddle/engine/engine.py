"""Holds the core together: objects from the API server go in, and work for the controllers comes out."""

import random
from collections import deque

from heddle.api import kinds
from heddle.api.config import Config
from heddle.cluster.allocation import Allocation, State
from heddle.cluster.inventory import Inventory
from heddle.cluster.state import Cluster
from heddle.engine.device_counts import with_device_capacity, with_device_requests
from heddle.engine.drainer import Drainer
from heddle.engine.enforcer import Enforcer
from heddle.engine.labeller import Labeller
from heddle.engine.profiles import build_profiles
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


class Engine:
    def __init__(self, config: Config, seed: int | None = None, faults: Faults | None = None) -> None:
        self.faults = faults or Faults()
        self.cluster = Cluster(config)
        self.catalog = self.cluster.catalog
        self.scheduler = Scheduler(self.cluster, build_profiles(config), random.Random(seed), self.faults)
        self.labeller = Labeller(self.cluster, lambda: self.scheduler.backlog.notice(Change.NODE))
        self.enforcer = Enforcer(self.scheduler, self.labeller.desired)
        self.drainer = Drainer(self.cluster, self.labeller.desired)
        self.pods: dict[str, Pod] = {}
        self.nodes: dict[str, Node] = {}
        self.revision = 0  # grows with every change that a status may show
        self._reload = self._restock = False
        self._outdated = deque[str]()  # the uids of the pods that a change of resources or namespaces may bear on
        self._pods_by_claim: dict[str, set[str]] = {}  # the uids of the pods that name each ResourceClaim
        self._daemon_sets: set[str] = set()
        self._basis = self.scheduler.resolver.basis()

    @property
    def due(self) -> float:
        """When `step` next has something to do."""
        if self._reload or self._restock or self._outdated:
            return 0.0
        return min(self.labeller.due, self.scheduler.due, self.enforcer.due, self.drainer.due)

    def refresh(self, now: float) -> None:
        """Bring all that is derived up to date. Call it only once every list is complete."""
        while not self.advance(now):
            pass

    def advance(self, now: float) -> bool:
        """The same in pieces, since one new Queue can concern every pod. Returns whether all is done."""
        if self._restock:
            self._take_stock()
        if self._reload:
            self._reload = False
            self._mark_outdated()
            self.scheduler.backlog.wake_all()
            self.enforcer.hasten()
            self.drainer.due = 0.0
        for _ in range(min(BATCH, len(self._outdated))):
            self._look_again(self._outdated.popleft())
        if self.labeller.due <= now:
            self.labeller.review(now)
            self.revision += 1
        return not self._outdated

    def step(self, now: float) -> bool:
        """Make the evictions that are due, and decide on one waiting pod. Returns whether there was work."""
        if not self.advance(now):
            return True  # nothing is decided on accounts that are half moved
        if self.enforcer.due <= now:
            self.enforcer.review(now)
        if self.drainer.due <= now and self.drainer.review(now):
            self.revision += 1
        return self.scheduler.step(now)

    def declare(self, kind: kinds.Kind, bodies: list[Json]) -> bool:
        """Take the complete list of one kind of resource. Returns whether any spec changed."""
        self.revision += 1
        if changed := self.catalog.by_kind[kind].replace(bodies, self.faults):
            self._reload = True
            if kind is kinds.QUEUE:
                self.cluster.set_queues(Tree(self.catalog.queues.valid))
                self.scheduler.backlog.wake_all()
            self.scheduler.resolver.reload(self.cluster.usage.tree)
            if kind in (kinds.PARTITION, kinds.ATTRIBUTE):
                self.labeller.desired.reload()
        return changed

    def put_namespace(self, name: str, labels: Labels) -> None:
        before, self.cluster.namespaces[name] = self.cluster.namespaces.get(name), labels
        self._basis.pop(name, None)
        # Namespaces come and go all day, and one without pods changes nothing.
        if before != labels and any(pod.namespace == name for pod in self.pods.values()):
            self.cluster.counts.namespaces_changed()
            self._reload = True
            self.revision += 1

    def drop_namespace(self, name: str) -> None:
        del self.cluster.namespaces[name]
        self.cluster.counts.namespaces_changed()

    def daemon_sets_changed(self) -> None:
        """A waiting pod is a node agent's only once its DaemonSet has been seen."""
        if (known := self.cluster.stores.daemon_sets.keys()) != self._daemon_sets:
            self._daemon_sets, self._reload = set(known), True

    def devices_changed(self) -> None:
        self._restock = True

    def set_claim(self, key: str, claim: ResourceClaim | None) -> None:
        old = self.cluster.devices.claims.get(key)
        self.cluster.devices.set_claim(key, claim)
        if old and old.status.allocation and not (claim and claim.status.allocation):
            self.scheduler.backlog.notice(Change.DEVICES)
        for uid in list(self._pods_by_claim.get(key, ())):
            self.put_pod(self.pods[uid])
            self.scheduler.claim_changed(uid)

    def put_node(self, node: Node) -> None:
        node = with_device_capacity(self.cluster, node)
        before, self.nodes[node.name] = self.nodes.get(node.name), node
        changed = not (before and node.same_as(before))
        if changed:
            self.cluster.put_node(node)
            self.scheduler.backlog.notice(Change.NODE)
        if node.images != (images := before.images if before else ()):
            self.cluster.images.replace(self.cluster.slot(node.name), images, node.images)
        self.labeller.put(node, changed)

    def drop_node(self, name: str) -> None:
        self.cluster.images.replace(self.cluster.slot(name), self.nodes.pop(name).images, ())
        self.labeller.drop(name)
        self.cluster.drop_node(name)
        self.scheduler.backlog.notice(Change.NODE)

    def put_pod(self, pod: Pod) -> None:
        try:
            self._put_pod(pod)
        except Exception as error:
            self._put_pod(pod.stand_in(self.faults.record(Stage.INTAKE, f"pod {pod}", error)))

    def _put_pod(self, pod: Pod) -> None:
        if (known := self.pods.get(pod.uid)) == (pod := with_device_requests(self.cluster, pod)):
            return
        if known and known.claims:
            self._forget_claims(known)
        for key in pod.claims:
            self._pods_by_claim.setdefault(key, set()).add(pod.uid)
        if not self.pods:  # there is nothing to look at again
            self._basis = self.scheduler.resolver.basis()
        new, self.pods[pod.uid] = pod.uid not in self.pods, pod
        self.revision += 1
        if pod.node:
            self._put_bound(pod, self._decision(pod))
        elif pod.deleting:
            self.scheduler.withdraw(pod.uid)
        elif pod.spec.scheduler_name in self.scheduler.profiles:
            self.scheduler.submit(pod)
        if new and (task := self.scheduler.backlog.tasks.get(pod.uid)):
            self.cluster.shapes.see(pod, task.settings.partition)
        elif new and pod.node in self.nodes:
            self.cluster.shapes.see(pod, self.nodes[pod.node].partition)

    def drop_pod(self, uid: str) -> None:
        self._forget_claims(self.pods.pop(uid))
        self.revision += 1
        self.scheduler.withdraw(uid)
        self.labeller.deadlines.forget(uid)
        self.cluster.disruptions.settled(uid)
        if allocation := self.cluster.allocations.get(uid):
            self.cluster.remove(allocation)
            self.scheduler.vacancies.note(allocation)

    def eviction_refused(self, pod: Pod, why: str, now: float) -> None:
        self.cluster.eviction_refused(pod, why, now)
        if allocation := self.cluster.allocations.get(pod.uid):
            self.scheduler.vacancies.wake_holders(allocation.slot)
        self.revision += 1

    def _forget_claims(self, pod: Pod) -> None:
        for key in set(pod.claims):
            self._pods_by_claim[key].remove(pod.uid)
            if not self._pods_by_claim[key]:
                del self._pods_by_claim[key]

    def _take_stock(self) -> None:
        stores, self._restock = self.cluster.stores, False
        affected = self.cluster.devices.stock(Inventory(stores.slices.values(), stores.device_classes))
        for node in list(self.nodes.values()):
            if with_device_capacity(self.cluster, node) is not node:
                self.put_node(node)
        waiting = [uid for uid, task in self.scheduler.backlog.tasks.items() if task.pod.claims]
        for uid in waiting + [uid for key in affected for uid in self._pods_by_claim.get(key, ())]:
            self.put_pod(self.pods[uid])
        self.scheduler.backlog.notice(Change.DEVICES)

    def _mark_outdated(self) -> None:
        before, self._basis = self._basis, self.scheduler.resolver.basis()
        changed = {name for name, basis in self._basis.items() if before.get(name) != basis}
        running = [uid for uid, pod in self.pods.items() if pod.node and pod.namespace in changed] if changed else []
        self._outdated = deque(dict.fromkeys([*self._outdated, *running, *self.scheduler.backlog.tasks]))

    def _look_again(self, uid: str) -> None:
        """What stands in for a decision follows the resources, so that a restart would come to the same."""
        allocation = self.cluster.allocations.get(uid)
        if task := self.scheduler.backlog.tasks.get(uid):
            self.scheduler.submit(task.pod)
        elif allocation and allocation.pod.node and (decision := self._decision(allocation.pod)) != allocation.decision:
            self._put_bound(allocation.pod, decision)
        self.revision += 1

    def _decision(self, pod: Pod) -> Decision:
        stored = decode_decision(pod.annotations[names.DECISION]) if names.DECISION in pod.annotations else None
        return stored or self.scheduler.resolver.observe(pod)

    def _put_bound(self, pod: Pod, decision: Decision) -> None:
        cluster = self.cluster
        self.scheduler.forget(pod.uid)
        slot = cluster.slot(pod.node)
        if pod.deleting:
            cluster.disruptions.settled(pod.uid)
        state = State.TERMINATING if cluster.disruptions.going(pod) else State.BOUND
        before = cluster.allocations.get(pod.uid)
        if before and state is State.BOUND and _charged_alike(before, pod, slot, decision):
            before.pod, before.state = pod, state
        else:
            if before:
                cluster.remove(before)
            cluster.allocate(pod, decision, slot, state)
            if before:
                self.scheduler.vacancies.note(before)
            self.scheduler.backlog.notice(Change.POD_CAME)
        self.scheduler.backlog.notice(Change.SURPLUS)
        self.labeller.watch_deadline(pod)


def _charged_alike(allocation: Allocation, pod: Pod, slot: int, decision: Decision) -> bool:
    old, same_place = allocation.pod, allocation.slot == slot and not (allocation.marks or allocation.held)
    return same_place and (allocation.decision, old.requests, old.labels, old.deleting) == (
        decision,
        pod.requests,
        pod.labels,
        pod.deleting,
    )
