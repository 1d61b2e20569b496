"""The core's one boundary. Objects and outcomes go in, effects come out of `step`, and `due` says when to call it."""

import random
from dataclasses import dataclass
from typing import Protocol

from heddle.api.config import Config
from heddle.api.kinds import Kind
from heddle.cluster.state import Cluster
from heddle.descheduler.drain import Drainer
from heddle.descheduler.misplaced import MisplacedPods
from heddle.descheduler.resized import ResizedPods
from heddle.engine import sources
from heddle.engine.intake import Intake
from heddle.engine.labeller import Labeller
from heddle.engine.profiles import build_profiles
from heddle.engine.routines.conditions import ConditionWriter
from heddle.engine.routines.evictions import Evictor, TaintEvictor
from heddle.engine.routines.nodes import NodeWriter
from heddle.engine.routines.runner import Runner
from heddle.engine.routines.scheduling import Scheduling
from heddle.engine.sources import Source
from heddle.framework.reasons import Change
from heddle.model.effects import News, Outcome, Request
from heddle.model.faults import Faults, Stage
from heddle.model.wire import Json
from heddle.scheduler.scheduler import Scheduler

PAUSE_AFTER_FAULT = 2.0


class Part(Protocol):
    @property
    def due(self) -> float: ...

    def step(self, now: float) -> bool:
        """Does a bounded piece of work. Returns whether a status may have changed."""


@dataclass(slots=True)
class _Loop:
    name: str
    part: Part
    not_before: float = 0.0


class Engine:
    """It has no I/O and no clock, and with the same seed and inputs it gives the same effects.

    Controllers use its methods, `config`, `catalog` and `faults`. The other attributes are for the core's own
    read-only views: statuses, metrics, admission and the explanations.
    """

    def __init__(
        self, config: Config, seed: int | None = None, faults: Faults | None = None, *, writes_conditions: bool = True
    ) -> None:
        self.config, self.faults = config, faults or Faults()
        self.cluster = Cluster(config)
        self.catalog = self.cluster.catalog
        self.scheduler = Scheduler(self.cluster, build_profiles(config), random.Random(seed), self.faults)
        self.labeller = Labeller(self.cluster, lambda: self.scheduler.queue.notice(Change.NODE))
        self.misplaced = MisplacedPods(self.scheduler, self.labeller.desired, self.faults)
        self.drainer = Drainer(self.cluster, self.scheduler.evictions, self.labeller.desired)
        resized = ResizedPods(self.cluster, self.scheduler.evictions)
        self._intake = Intake(self.scheduler, self.labeller, self.faults, resized.note)
        self.pods, self.nodes = self._intake.pods, self._intake.nodes
        self._runner = runner = Runner(self.faults)
        self._labelling = _Loop("labelling nodes", self.labeller)
        # In this order, evictions that a crash left unfinished are taken up before anything is decided.
        self._loops = [
            _Loop("writing to nodes", NodeWriter(self.labeller, runner)),
            _Loop("evicting under NoExecute", TaintEvictor(self.labeller.deadlines, runner)),
            _Loop("finishing evictions", self.scheduler.evictions),
            _Loop("moving misplaced pods", self.misplaced),
            _Loop("draining", self.drainer),
            _Loop("checking resized pods", resized),
            _Loop("scheduling", Scheduling(self.scheduler, runner, self.faults)),
            _Loop("evicting", Evictor(self.scheduler, runner)),
        ]
        if writes_conditions:
            self._loops.append(_Loop("pods' conditions", ConditionWriter(self.scheduler, runner)))
        self._news = 0

    @property
    def due(self) -> float:
        """When `step` next has something to do, unless an object or an outcome comes first."""
        if self._intake.behind:
            return 0.0
        if not (due := self._runner.due):
            return due
        for loop in (self._labelling, *self._loops):
            if (moment := loop.part.due) < due:
                due = min(due, max(moment, loop.not_before))
        return due

    @property
    def revision(self) -> int:
        """It grows with every change that a status may show."""
        return self._intake.changes + self._news

    def sources(self) -> list[Source]:
        """Where to put each kind of Kubernetes object. Pods come last, and every list must be in before `step`."""
        return sources.all_sources(self._intake)

    def admission_sources(self) -> list[Source]:
        """Those of them that admission needs."""
        return sources.for_admission(self._intake)

    def declare(self, kind: Kind, bodies: list[Json]) -> bool:
        """Takes the complete list of one kind of Heddle's resources. Returns whether any spec changed."""
        return self._intake.declare(kind, bodies)

    def report(self, outcome: Outcome) -> None:
        self._runner.inbox.append(outcome)

    def step(self, now: float) -> list[Request | News]:
        """Does a bounded piece of all that is due, which includes at most one attempt."""
        runner = self._runner
        runner.step(now)
        if self.catch_up(now):
            for loop in self._loops:
                self._run(loop, now)
        effects, runner.outbox = runner.outbox, []
        return effects

    def catch_up(self, now: float) -> bool:
        """The part of `step` that has no effects. Returns whether the accounts now follow from the objects."""
        if self._intake.behind:
            try:
                if self._intake.catch_up():
                    self.misplaced.hasten()
                    self.drainer.hasten()
            except Exception as error:
                self.faults.record(Stage.INTAKE, "a change of resources or devices", error)
        if settling := self.cluster.usage.settling:
            settling.review(now, self.config.eviction.settle_seconds)
        self._run(self._labelling, now)
        return not self._intake.behind

    def refresh(self, now: float) -> None:
        """For an engine that is only read: catches up in one go."""
        while not self.catch_up(now):
            pass

    def _run(self, loop: _Loop, now: float) -> None:
        if loop.part.due <= now and loop.not_before <= now:
            try:
                self._news += loop.part.step(now)
            except Exception as error:
                self.faults.record(Stage.LOOP, loop.name, error)
                loop.not_before = now + PAUSE_AFTER_FAULT
