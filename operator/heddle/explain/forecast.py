"""Lets a simulated cluster run until nothing more happens, and notes what does."""

from functools import partial
from typing import NamedTuple

from heddle.explain.trial import as_foreign
from heddle.framework.diagnosis import Diagnosis
from heddle.model.effects import Bound, Evicted, Lane, News, Patch, Request
from heddle.model.errors import ApiError
from heddle.model.pod import Pod
from heddle.model.resources import PODS, parse_path
from heddle.simulator.api_server import Key, WatchEvent
from heddle.simulator.claims import ResourceClaimController, VolumeController
from heddle.simulator.simulator import Delivery, Simulator

_QUIET_SECONDS = 4  # long enough for every timer that does not wait for the world
_MOST_SECONDS = 20_000


class Start(NamedTuple):
    pod: Pod
    node: str


class Ending(NamedTuple):
    pod: Pod
    after_seconds: float
    reason: str
    message: str


class Forecast:
    """Here an evicted pod is gone at once, and is not replaced. No pod ends by itself."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator, self._api, self._clock = simulator, simulator.api, simulator.clock
        self._began = self._last_news = simulator.clock.now
        self._kinds = {resource for source in simulator.engine.sources() for resource in source.resources}
        self._started: dict[str, Start] = {}  # by uid
        self.evicted: dict[str, Ending] = {}
        VolumeController(self._api, self._clock)
        ResourceClaimController(self._api, self._clock)
        self._api.watch(PODS, self._end_at_once)
        simulator.on_news, simulator.deliver = self._note, self._deliver

    @property
    def started(self) -> dict[str, Start]:
        """With the pods that have their node, and wait only for an outside plugin."""
        assumed = self._simulator.engine.scheduler.assumed
        return self._started | {uid: Start(each.queued.pod, each.node) for uid, each in assumed.items()}

    def run(self) -> None:
        engine, self._last_news = self._simulator.engine, self._clock.now
        self._simulator.settle()
        # Pods with time left keep their room: what starts after they have gone is beyond this forecast.
        for (pod, message), moment in engine.labeller.deadlines.upcoming():
            self.evicted.setdefault(pod.uid, Ending(pod, max(moment - self._began, 0), "TaintEviction", message))
        while self._clock.now < self._began + _MOST_SECONDS:
            self._simulator.run(1)
            if engine.misplaced.checking:
                self._last_news = self._clock.now
            if self._clock.now >= self._last_news + _QUIET_SECONDS:
                return

    def place_foreign(self, pod: Pod) -> str | None:
        """Plays kube-scheduler. Returns why the pod does not fit."""
        scheduler = self._simulator.engine.scheduler
        with scheduler.dry_run(self._clock.now) as dry_run:
            found = dry_run.runner.schedule(as_foreign(scheduler, pod))
            if isinstance(found, Diagnosis):
                return found.message
            preparations = list(found.queued.profile.dry_run_pre_bind(found.cycle, found.node))
        try:
            for effect in preparations:
                if isinstance(effect, Patch):
                    self._api.handle(effect)
        except ApiError as error:
            return str(error)
        self._api.bind(Key(PODS, pod.name, pod.namespace), found.node, {})
        self._started[pod.uid] = Start(pod, found.node)
        self._simulator.settle()
        return None

    def _deliver(self, request: Request) -> Delivery:
        """An outside plugin's write to a kind that no snapshot has is taken to succeed."""
        path = getattr(request.effect, "path", None)
        unknown = request.lane is Lane.BINDINGS and path and parse_path(path)[0] not in self._kinds
        return Delivery(arrives=not unknown)

    def _note(self, news: News) -> None:
        self._last_news = self._clock.now
        if isinstance(news, Bound):
            self._started[news.pod.uid] = Start(news.pod, news.node)
        elif isinstance(news, Evicted):
            self.evicted.setdefault(news.pod.uid, Ending(news.pod, 0, news.reason, news.message))

    def _end_at_once(self, event: WatchEvent) -> None:
        if "deletionTimestamp" in event.body["metadata"] and not event.deleted:
            self._clock.after(0, partial(self._remove, event.key))

    def _remove(self, key: Key) -> None:
        if self._api.get(key):
            self._api.delete(key)
