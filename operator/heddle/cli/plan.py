"""heddle plan, heddle validate and heddle snapshot"""

import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

import click

from heddle.cli import plan_report
from heddle.cli.common import config_option, connection, load_config, plain_errors
from heddle.cli.plan_report import counted
from heddle.cli.read_only import (
    emit,
    files_option,
    namespace_option,
    offline_config,
    output_option,
    read_cluster,
    read_files,
    say,
    with_client,
)
from heddle.model.errors import PlainError


@click.command()
@connection
@files_option
@namespace_option
@click.option("--prune", is_flag=True, help="Also delete Heddle's resources that are not in the files.")
@click.option(
    "--snapshot",
    "saved",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Plan against this file, with no cluster.",
)
@config_option
@output_option("markdown")
def plan(
    kubeconfig: str | None,
    context: str | None,
    paths: tuple[Path, ...],
    namespace: str | None,
    prune: bool,
    saved: Path | None,
    config: Path | None,
    output: str,
) -> None:
    """Show what applying these files would do. Nothing is written.

    Workloads among the files are tried for fit. Exits with 0 for no changes, 1 for changes, and 2 for an error.

    \b
    Examples:
      heddle plan -f cluster/ --prune
      heddle plan -f job.yaml -n research
      heddle plan -f cluster/ --snapshot prod.json -o markdown
    """
    from heddle.api.config import Config
    from heddle.explain.plan import Plan
    from heddle.explain.snapshot import Snapshot, read_snapshot
    from heddle.explain.validation import Validation

    async def live(client: Any) -> tuple[Snapshot, str]:
        return await read_cluster(client), client.credentials.namespace

    with plain_errors(exit_code=2):
        files = Validation(read_files(paths))
        if files.findings:
            raise PlainError("\n".join(map(str, files.findings)))
        snapshot, usual = (
            (read_snapshot(str(saved), saved.read_bytes()), "default")
            if saved
            else with_client(kubeconfig, context, live)
        )
        settings = offline_config(Config.model_validate(load_config(config).public() if config else snapshot.config))
        now = snapshot.taken if saved else time.time()
        answer = Plan(snapshot, settings, files, namespace or usual, now).make(prune=prune)
    emit(answer, output, plan_report.as_markdown if output == "markdown" else plan_report.as_text)
    sys.exit(plan_report.has_changes(answer))


@click.command()
@files_option
@output_option()
def validate(paths: tuple[Path, ...], output: str) -> None:
    """Check Heddle's resources in these files: schema, expressions, references and shares. Needs no cluster.

    Give it all the files that refer to each other. Exits with 1 if any has a fault.

    \b
    Example:
      heddle validate -f cluster/
    """
    from heddle.explain.validation import Validation

    def as_text(_: Any) -> None:
        for finding in findings:
            say(str(finding))
        say(f"{counted(len(findings), 'fault')} in {counted(checked, 'resource')}.", fg="red" if findings else "green")

    with plain_errors():
        documents = read_files(paths)
    files = Validation(documents)
    findings, checked = [*files.findings, *files.references()], len(documents) - len(files.others)
    emit({"resources": checked, "faults": [finding._asdict() for finding in findings]}, output, as_text)
    sys.exit(bool(findings))


@click.command()
@connection
@click.argument("file", type=click.File("wb", atomic=True), default="-")
def snapshot(kubeconfig: str | None, context: str | None, file: BinaryIO) -> None:
    """Save the cluster's state to FILE or standard output, for `heddle plan --snapshot`.

    It holds names, labels, images and requests, but no environment values, commands or other annotations.

    \b
    Example:
      heddle snapshot > prod.json
    """
    import msgspec

    from heddle.explain.snapshot import slimmed

    with plain_errors():
        data = msgspec.json.encode(slimmed(with_client(kubeconfig, context, read_cluster)))
        file.write(data + b"\n")
