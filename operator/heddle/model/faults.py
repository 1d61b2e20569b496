"""Exceptions that nobody foresaw. Each fails the one job, object or round in hand, and the rest goes on."""

from collections.abc import Callable
from enum import StrEnum

import structlog

log = structlog.get_logger()


class Stage(StrEnum):
    INTAKE = "intake"  # taking in an object
    ATTEMPT = "attempt"  # placing or binding a pod
    PLUGIN = "plugin"
    LOOP = "loop"  # a round of labelling, evicting or reporting


FaultListener = Callable[[Stage, Exception], None]


class Faults:
    def __init__(self, listener: FaultListener = lambda stage, error: None) -> None:
        self._listener = listener

    def record(self, stage: Stage, subject: object, error: Exception) -> str:
        """Logs and counts a fault. Returns what to tell the user."""
        log.error(f"{stage} failed", subject=str(subject), exc_info=error)
        self._listener(stage, error)
        return str(error) if stage is Stage.PLUGIN else f"Heddle failed on {subject}: {type(error).__name__}: {error}"
