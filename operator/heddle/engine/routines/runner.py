"""Runs routines: generators that yield what they wait for, and are resumed with its result.

A routine yields a Request, and gets its reply or has its error raised; a Sleep; or All, and gets a list of results.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from heddle.model.effects import Lane, News, Outcome, Request
from heddle.model.faults import Faults, Stage

T = TypeVar("T")


class Sleep(NamedTuple):
    seconds: float


class All(NamedTuple):
    """Runs these side by side, until the last has ended."""

    routines: Sequence["Routine[Any]"]


Routine = Generator[Request | Sleep | All, Any, T]


@dataclass(slots=True, eq=False)
class _Task:
    routine: Routine[Any]
    parent: "_Task | None" = None
    position: int = 0  # among its parent's results
    results: list[Any] | None = None  # of the All that it waits for
    children_left: int = 0


class Runner:
    """Each routine that has not ended waits for one request, for one timer, or for its children."""

    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self.now = 0.0
        self.outbox: list[Request | News] = []
        self.inbox = deque[Outcome]()
        self.outstanding = dict.fromkeys(Lane, 0)
        self._by_request: dict[Request, _Task] = {}
        self._timers: list[tuple[float, int, _Task]] = []
        self._serial = itertools.count()

    @property
    def due(self) -> float:
        if self.inbox or self.outbox:
            return 0.0
        return self._timers[0][0] if self._timers else math.inf

    def start(self, routine: Routine[Any]) -> None:
        self._resume(_Task(routine))

    def step(self, now: float) -> None:
        """Resumes each routine whose outcome has come or whose sleep is over."""
        self.now = now
        while self.inbox:
            request, reply, error = self.inbox.popleft()
            self.outstanding[request.lane] -= 1
            self._resume(self._by_request.pop(request), reply, error)
        while self._timers and self._timers[0][0] <= now:
            self._resume(heapq.heappop(self._timers)[2])

    def _resume(self, task: _Task, value: Any = None, error: Exception | None = None) -> None:
        try:
            awaited = task.routine.throw(error) if error else task.routine.send(value)
        except StopIteration as stop:
            self._end(task, stop.value)
            return
        except Exception as fault:
            self._faults.record(Stage.LOOP, getattr(task.routine, "__qualname__", "a routine"), fault)
            self._end(task, None)
            return
        if isinstance(awaited, Request):
            self._by_request[awaited] = task
            self.outstanding[awaited.lane] += 1
            self.outbox.append(awaited)
        elif isinstance(awaited, Sleep):
            heapq.heappush(self._timers, (self.now + awaited.seconds, next(self._serial), task))
        elif not awaited.routines:
            self._resume(task, [])
        else:
            task.results, task.children_left = [None] * len(awaited.routines), len(awaited.routines)
            for position, routine in enumerate(awaited.routines):
                self._resume(_Task(routine, task, position))

    def _end(self, task: _Task, result: Any) -> None:
        if parent := task.parent:
            assert parent.results is not None
            parent.results[task.position] = result
            parent.children_left -= 1
            if not parent.children_left:
                self._resume(parent, parent.results)
