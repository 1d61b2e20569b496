"""Lets the engine run until nothing more happens, and plays the API server's part for it."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from heddle.engine.engine import Engine
from heddle.model import names
from heddle.model.decision import Decision, encode_decision
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.wire import Json, Labels

_TICK, _QUIET_TICKS = 1.0, 4  # long enough for every timer that does not wait for the world
_MOST_TICKS = 20_000


@dataclass
class Happened:
    started: dict[str, Pod] = field(default_factory=dict)  # by uid
    evicted: dict[str, tuple[Pod, float, str, str]] = field(default_factory=dict)  # with when, the reason, and why


class Simulation:
    def __init__(self, engine: Engine, now: float) -> None:
        self._engine, self.now = engine, now
        self.happened = Happened()

    def run(self) -> Happened:
        engine, start = self._engine, self.now
        while self._write_nodes():
            pass
        # Pods with time left keep their room: what starts after they have gone is beyond this plan.
        for eviction, moment in engine.labeller.deadlines.upcoming():
            self.happened.evicted[eviction.pod.uid] = (
                eviction.pod,
                max(moment - start, 0),
                "TaintEviction",
                eviction.message,
            )
            if moment <= start:
                engine.drop_pod(eviction.pod.uid)
        quiet = 0
        while quiet < _QUIET_TICKS and self.now < start + _MOST_TICKS * _TICK:
            quiet = 0 if self._act() else quiet + 1
            self.now += _TICK
        return self.happened

    def bind(self, pod: Pod, node: str, decision: Decision | None) -> None:
        noted = {names.DECISION: encode_decision(decision)} if decision else {}
        bound = replace(pod, node=node, bound_at=self.now, annotations=Labels((pod.annotations | noted).items()))
        self.happened.started[pod.uid] = bound
        self._engine.put_pod(bound)

    def _write_nodes(self) -> bool:
        engine = self._engine
        engine.refresh(self.now)
        patches = list(iter(lambda: engine.labeller.next_patch(self.now), None))
        for name, patch in patches:
            engine.put_node(_patched(engine.nodes[name], patch))
        return bool(patches)

    def _act(self) -> bool:
        engine, scheduler, evictions = self._engine, self._engine.scheduler, self._engine.cluster.disruptions.outbox
        while engine.step(self.now):
            pass
        while engine.enforcer.unchecked:  # here there is nobody to leave time for
            engine.enforcer.review(self.now)
        acted = bool(scheduler.outbox or evictions)
        for unit in scheduler.outbox:
            for placement in unit:
                self.bind(placement.task.pod, placement.node, placement.cycle.decision)
        scheduler.outbox.clear()
        while evictions:
            eviction = evictions.popleft()
            for pod in eviction.pods:
                self.happened.evicted[pod.uid] = (pod, 0, eviction.reason, eviction.message)
                engine.cluster.disruptions.spend(pod)
                engine.drop_pod(pod.uid)
        return acted


def _patched(node: Node, patch: Json) -> Node:
    metadata = patch["metadata"]
    labels = {key: value for key, value in (node.labels | metadata.get("labels", {})).items() if value is not None}
    taints = tuple(patch["spec"]["taints"] or ()) if "spec" in patch else node.taints
    owned = metadata.get("annotations", {}).get(names.OWNED, node.owned) or ""
    return replace(node, labels=Labels(labels.items()), taints=taints, owned=owned, version=f"{node.version}+")
