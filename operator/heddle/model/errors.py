"""Errors whose message is all that a user needs."""


class PlainError(Exception):
    """A command ends with its message, and no traceback."""
