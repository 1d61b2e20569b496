"""What the read-only commands have in common: reading files and the cluster, and printing."""

import contextlib
import json
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from heddle.cli.common import F, printable
from heddle.model.errors import PlainError

if TYPE_CHECKING:
    from heddle.api.config import Config
    from heddle.api.manifests import Document
    from heddle.engine.engine import Engine
    from heddle.explain.snapshot import Snapshot
    from heddle.kube.client import Client

T = TypeVar("T")
MAX_FILE = 64 * 2**20
_SUFFIXES = (".yaml", ".yml", ".json")

namespace_option = click.option(
    "-n", "--namespace", metavar="NAME", help="The namespace, where none is given otherwise."
)


def files_option(command: F) -> F:
    # Taken as kubectl takes it, though folders are always read whole.
    command = click.option("-R", "--recursive", is_flag=True, hidden=True, expose_value=False)(command)
    kind = click.Path(exists=True, allow_dash=True, path_type=Path)
    return click.option(
        "-f",
        "--filename",
        "paths",
        type=kind,
        multiple=True,
        required=True,
        help="A file, a folder with all below it, or - for standard input.",
    )(command)


def output_option(*more: str) -> Callable[[F], F]:
    return click.option(
        "-o", "--output", type=click.Choice(["text", "json", "yaml", *more]), default="text", show_default=True
    )


def read_files(paths: tuple[Path, ...]) -> list["Document"]:
    from heddle.api.manifests import read_documents

    documents = []
    for path in dict.fromkeys(each for given in paths for each in _files_under(given)):
        with click.open_file(path, "rb") as file:
            data = file.read(MAX_FILE + 1)
        if len(data) > MAX_FILE:
            raise PlainError(f"{path} is larger than {MAX_FILE // 2**20} MiB")
        documents += read_documents("standard input" if str(path) == "-" else str(path), data)
    if not documents:
        raise PlainError(f"there are no objects in {', '.join(map(str, paths))}")
    return documents


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (each for each in sorted(path.rglob("*")) if each.suffix.lower() in _SUFFIXES and each.is_file())
    return [
        each
        for each in found
        if each.stem.lower() != "kustomization"
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
    ]


def with_client(kubeconfig: str | None, context: str | None, work: Callable[["Client"], Awaitable[T]]) -> T:
    import gc

    import uvloop

    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials

    async def main() -> T:
        async with Client(Credentials(kubeconfig, context)) as client:
            return await work(client)

    gc.disable()  # the command reads the whole cluster once, and exits
    return uvloop.run(main())


async def read_cluster(client: "Client") -> "Snapshot":
    from heddle.kube.reader import take_snapshot

    with _counter() as count:
        return await take_snapshot(client, count)


@contextlib.contextmanager
def _counter() -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    columns = (SpinnerColumn(), "Reading the cluster: {task.completed:,} objects")
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("", total=None)
        yield lambda more: progress.advance(task, more)


def offline_config(published: "Config") -> "Config":
    from heddle.cli import logs
    from heddle.explain.snapshot import usable_here

    logs.configure("error")
    config, remark = usable_here(published)
    if remark:
        click.echo(printable(f"Warning: {remark}"), err=True)
    return config


def engine_of(snapshot: "Snapshot") -> "Engine":
    from heddle.api.config import Config
    from heddle.explain.snapshot import simulate

    return simulate(snapshot, offline_config(Config.model_validate(snapshot.config)), snapshot.taken).engine


def emit(answer: Any, output: str, as_text: Callable[[Any], None]) -> None:
    if output == "json":
        click.echo(json.dumps(answer, indent=2))
    elif output == "yaml":
        import yaml

        click.echo(yaml.dump(json.loads(json.dumps(answer)), Dumper=yaml.CSafeDumper, sort_keys=False), nl=False)
    else:
        as_text(answer)


def say(text: str = "", **style: Any) -> None:
    """A line of output, in colour only on a terminal and without NO_COLOR."""
    import os

    click.secho(printable(text), **({} if os.environ.get("NO_COLOR") else style))
