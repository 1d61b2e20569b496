"""Drives an engine as the operator does, but against the API server in memory, and with time moved by `Engine.due`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from heddle.api.kinds import KINDS, Kind
from heddle.engine.engine import Engine
from heddle.engine.sources import Source
from heddle.model.effects import AskExtenders, ExtenderBinding, ExtenderResult, News, NotSentError, Outcome, Request
from heddle.model.errors import ApiError
from heddle.model.resources import PODS, Resource
from heddle.simulator.api_server import ApiServer, Key, WatchEvent, has_ended
from heddle.simulator.clock import Clock

_KINDS = {kind.resource: kind for kind in KINDS}
# Far more steps than any honest work takes at one instant.
_STEPS, _STEPS_PER_OBJECT = 10_000, 50


class Delivery(NamedTuple):
    """What becomes of a request on its way."""

    delay: float = 0.0
    arrives: bool = True
    error: ApiError | None = None  # what the engine hears, whatever the API server has done


class RestlessError(Exception):
    """The engine keeps working without time passing."""


class Simulator:
    """For the same objects and the same engine seed, every run is the same."""

    def __init__(self, new_engine: Callable[[], Engine], now: float) -> None:
        """Fill `api`, and then call `start`."""
        self.clock = Clock(now)
        self.api = ApiServer(self.clock)
        self.watch_delay = 0.0  # change it only before `start`, or events could overtake each other
        self.deliver: Callable[[Request], Delivery] = lambda request: Delivery()
        self.on_news: Callable[[News], None] = lambda news: None
        self.engine: Engine
        self._new_engine = new_engine
        self._sources: dict[Resource, Source] = {}
        self._changed_kinds: dict[Kind, None] = {}
        self.api.watch(None, self._heard)

    @property
    def due(self) -> float:
        return 0.0 if self._changed_kinds else min(self.engine.due, self.clock.due)

    def start(self) -> None:
        """With a new engine. Any earlier one is killed: what it has not sent yet is lost."""
        self.engine = self.listed_afresh()
        self._changed_kinds = {}
        self._sources = {resource: each for each in self.engine.sources() for resource in each.resources}

    def listed_afresh(self) -> Engine:
        """A new engine that has been given every list, and nothing since."""
        engine = self._new_engine()
        for kind in KINDS:
            engine.declare(kind, self.api.bodies(kind.resource))
        for source in engine.sources():
            for resource in source.resources:
                for raw in self.api.live(resource):
                    source.take(raw)
        return engine

    def list_resources(self) -> None:
        """Heddle's own kinds are listed whole, once for any number of changes."""
        kinds, self._changed_kinds = self._changed_kinds, {}
        for kind in kinds:
            self.engine.declare(kind, self.api.bodies(kind.resource))

    def step(self) -> None:
        """Does one thing that is due: the cluster's own doings come first, and then the engine's."""
        if self._changed_kinds:
            self.list_resources()
        elif self.clock.due <= self.clock.now:
            self.clock.run_next()
        else:
            for effect in self.engine.step(self.clock.now):
                if isinstance(effect, Request):
                    delivery = self.deliver(effect)
                    self.clock.after(delivery.delay, partial(self._execute, self.engine, effect, delivery))
                else:
                    self.on_news(effect)

    def settle(self) -> None:
        """Does all that is due now."""
        for _ in range(_STEPS + _STEPS_PER_OBJECT * len(self.api)):
            if self.due > self.clock.now:
                return
            self.step()
        raise RestlessError("the scheduler does not come to rest")

    def run(self, seconds: float) -> None:
        until = self.clock.now + seconds
        self.settle()
        while self.clock.now < until:
            self.clock.now = min(self.due, until)
            self.settle()

    def _execute(self, engine: Engine, request: Request, delivery: Delivery) -> None:
        if engine is not self.engine:
            return
        try:
            if not request.wanted():
                raise NotSentError
            outcome = Outcome(request, self._reply(request) if delivery.arrives else None, delivery.error)
        except (ApiError, NotSentError, ValueError) as error:
            outcome = Outcome(request, error=delivery.error or error)
        engine.report(outcome)

    def _reply(self, request: Request) -> Any:
        match effect := request.effect:
            case AskExtenders():  # they object to nothing
                return ExtenderResult(frozenset(effect.nodes))
            case ExtenderBinding(pod, node):
                return self.api.bind(Key(PODS, pod.name, pod.namespace), node, {"uid": pod.uid})
            case _:
                return self.api.handle(effect)

    def _heard(self, event: WatchEvent) -> None:
        resource = event.key.resource
        if resource in _KINDS:
            self._changed_kinds[_KINDS[resource]] = None
        elif source := self._sources.get(resource):
            gone = event.deleted or (resource == PODS and has_ended(event.body))
            if self.watch_delay:
                self.clock.after(self.watch_delay, partial(source.take, event.raw, deleted=gone))
            else:
                source.take(event.raw, deleted=gone)
