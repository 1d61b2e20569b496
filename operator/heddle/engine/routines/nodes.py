"""Sends the patches that give nodes the labels and taints that they should have."""

import math

import structlog

from heddle.engine.labeller import Labeller
from heddle.engine.routines.runner import Routine, Runner, Sleep
from heddle.model.effects import Lane, Patch, Request
from heddle.model.errors import ApiError
from heddle.model.resources import NODES
from heddle.model.wire import Json

log = structlog.get_logger()

AT_ONCE = 32  # no more are worked out than can be sent, so that each is made from the node's newest version
RETRY_AFTER = 2.0


class NodeWriter:
    """Each patch names the node's version, so one that is out of date fails, and is made anew."""

    def __init__(self, labeller: Labeller, runner: Runner) -> None:
        self._labeller, self._runner = labeller, runner
        self._refused = False  # a patch has been since the last step, which a status will show

    @property
    def due(self) -> float:
        return 0.0 if self._refused or self._can_write() else math.inf

    def step(self, now: float) -> bool:
        while self._can_write() and (work := self._labeller.next_patch(now)):
            self._runner.start(self._write(*work))
        refused, self._refused = self._refused, False
        return refused

    def _can_write(self) -> bool:
        return bool(self._labeller.to_write) and self._runner.outstanding[Lane.NODES] < AT_ONCE

    def _write(self, name: str, patch: Json) -> Routine[None]:
        try:
            yield Request(Patch(NODES.path(name), patch), Lane.NODES)
        except ApiError as error:
            if error.status in (404, 409):  # the watch brings the news, and another try
                return
            log.warning("cannot update a node", node=name, error=str(error))
            self._labeller.refused(name, str(error))
            self._refused = True
            yield Sleep(RETRY_AFTER)
            self._labeller.retry(name)
