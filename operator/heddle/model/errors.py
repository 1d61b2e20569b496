"""Errors whose message is all that a user needs."""

from typing import Self

import msgspec


class PlainError(Exception):
    """A command ends with its message, and no traceback."""


class ApiError(PlainError):
    """`status` is 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def undecided(self) -> bool:
        """Whether a write that failed like this may still have happened."""
        return self.status == 0 or self.status >= 500

    @classmethod
    def from_reply(cls, status: int, body: bytes) -> Self:
        try:
            return cls(status, msgspec.json.decode(body)["message"])
        except (msgspec.DecodeError, KeyError, TypeError):
            return cls(status, f"HTTP {status}: {body[:200].decode(errors='replace').strip()}")
