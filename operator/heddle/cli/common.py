"""What the commands share: kubectl's connection flags, one-line errors, and stopping on a signal."""

import contextlib
import gc
import signal
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from heddle.model.errors import PlainError

if TYPE_CHECKING:
    from heddle.api.config import Config

F = TypeVar("F", bound=Callable[..., Any])


def connection(command: F) -> F:
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", type=click.Path(dir_okay=False), help="The kubeconfig file to use.")(command)


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The operator's profiles and settings.",
)


class Address(click.ParamType[tuple[str | None, int]]):
    name = "HOST:PORT"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str | None, int]:
        host, colon, port = str(value).rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 2**16):
            self.fail("it must look like 127.0.0.1:8080, or like :8080 for every address", param, ctx)
        return host.strip("[]") or None, int(port)


def load_config(path: Path | None) -> "Config":
    """With its profiles tried out, so that a fault in them shows at once."""
    import yaml

    from heddle.api.config import Config
    from heddle.api.schema import explain
    from heddle.engine.profiles import build_profiles

    try:
        documents = [each for each in yaml.safe_load_all(path.read_bytes()) if each is not None] if path else []
        if len(documents) > 1:
            raise ValueError("it must hold one document, and has several")
        config = Config.model_validate(documents[0] if documents else {})
        build_profiles(config)
    except yaml.YAMLError as error:
        raise click.ClickException(printable(f"{path}: {' '.join(str(error).split())}")) from error
    except ValueError as error:
        raise click.ClickException(printable(f"{path}: {explain(error)}")) from error
    return config


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


@contextlib.contextmanager
def plain_errors(exit_code: int = 1) -> Iterator[None]:
    """Errors that explain themselves end the command with their message and no traceback."""
    try:
        yield
    except Exception as raised:
        error = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, PlainError | OSError | click.ClickException):
            raise
        click.echo(printable(f"Error: {error}"), err=True)
        raise click.exceptions.Exit(exit_code) from error


def serve(main: Coroutine[Any, Any, None]) -> None:
    """Runs until SIGINT or SIGTERM, which cancel it."""
    import asyncio

    import uvloop

    gc.set_threshold(10_000)  # nearly all garbage goes by reference count, so frequent passes find nothing

    async def until_signalled() -> None:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    uvloop.run(until_signalled())
