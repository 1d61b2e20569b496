"""Pods that have their node, and wait for a Permit plugin's word."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from heddle.framework.reasons import Reason
from heddle.model.effects import Until
from heddle.model.pod import Pod


class Wait(NamedTuple):
    """Keep the pod's place, but do not bind it until it is allowed. After `timeout` seconds it is rejected."""

    timeout: float


class RejectedError(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.text)
        self.reason = reason


@dataclass(eq=False)
class WaitingPod:
    """It goes on once every plugin that asked for the wait has allowed it. One rejection is final."""

    pod: Pod
    node: str
    pending: dict[str, float]
    """The time-out of each plugin that has not allowed it yet."""
    rejection: Reason | None = None

    def allow(self, plugin: str) -> None:
        self.pending.pop(plugin, None)

    def reject(self, reason: Reason) -> None:
        self.rejection = reason

    def waits(self) -> list[Until]:
        ordered = sorted(self.pending.items(), key=lambda pair: pair[1])
        waits = [
            Until(partial(self._allowed, name), f"plugin {name} to permit it", timeout) for name, timeout in ordered
        ]
        return [*waits, Until(partial(self._allowed, ""), "", 0)]

    def _allowed(self, plugin: str) -> bool:
        if self.rejection:
            raise RejectedError(self.rejection)
        return plugin not in self.pending
