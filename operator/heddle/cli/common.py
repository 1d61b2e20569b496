"""What the commands share: kubectl's connection flags, one-line errors, and stopping on a signal."""

import contextlib
import signal
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

import click

from heddle.model.errors import PlainError

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def connection(command: F) -> F:
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", type=click.Path(dir_okay=False), help="The kubeconfig file to use.")(command)


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Errors that explain themselves end the command with their message and no traceback."""
    try:
        yield
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, PlainError | OSError):
            raise click.ClickException(printable(str(error))) from error
        raise


def serve(main: Coroutine[Any, Any, None]) -> None:
    """Runs until SIGINT or SIGTERM, which cancel it."""
    import asyncio

    import uvloop

    async def until_signalled() -> None:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    uvloop.run(until_signalled())
