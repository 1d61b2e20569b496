"""Taints, tolerations, and when one answers the other."""

from collections.abc import Iterable

from heddle.model.wire import Record

NO_SCHEDULE = "NoSchedule"
PREFER_NO_SCHEDULE = "PreferNoSchedule"
NO_EXECUTE = "NoExecute"


class Taint(Record, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else self.identity

    @property
    def identity(self) -> str:
        """A node has at most one taint with this identity."""
        return f"{self.key}:{self.effect}"

    @property
    def hard(self) -> bool:
        return self.effect != PREFER_NO_SCHEDULE

    def untimed(self) -> "Taint":
        return Taint(self.key, self.effect, self.value) if self.time_added else self

    def toleration(self) -> "Toleration":
        """The narrowest toleration that answers this taint."""
        return Toleration(self.key, "Equal" if self.value else "Exists", self.value, self.effect)


class Toleration(Record, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value))
        )


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def patience(taint: Taint, tolerations: Iterable[Toleration]) -> float:
    """For how many seconds a NoExecute taint is borne: the longest of the tolerations that match."""
    limits = (each.toleration_seconds for each in tolerations if each.tolerates(taint))
    return max((float("inf") if limit is None else max(limit, 0) for limit in limits), default=0)
