"""heddle plan, heddle validate and heddle snapshot"""

import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click

from heddle.cli.common import config_option, connection, load_config, plain_errors, printable
from heddle.cli.looking import (
    emit,
    engine_of,
    files_option,
    namespace_option,
    output_option,
    read_cluster,
    read_files,
    say,
    with_client,
)
from heddle.model.errors import PlainError
from heddle.model.problem import listing

LISTED = 25  # lines of a section; -o json has them all
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "magenta"}
_SIGNS = {"create": "+", "update": "~", "delete": "-"}
_CHANGES = ("resources", "nodes", "evictions", "starts", "workloads")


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
        if config:
            snapshot.config = load_config(config).public()
        answer = Plan(
            engine_of(snapshot), snapshot, files, namespace or usual, snapshot.taken if saved else time.time()
        ).make(prune=prune)
    emit(answer, output, _markdown if output == "markdown" else _text)
    sys.exit(any(answer[key] for key in _CHANGES))


def _text(answer: Any) -> None:
    for title, lines in _sections(answer):
        say(title, bold=True)
        for line in lines:
            say(f"  {line}", fg=_COLOURS.get(line.lstrip()[:1]))
        say()
    say(_summary(answer), bold=True)


def _markdown(answer: Any) -> None:
    """Users' text goes only into code blocks, behind a fence that it cannot close."""
    click.echo(f"**{_summary(answer)}**")
    for title, lines in _sections(answer):
        body = printable("\n".join(line.replace("\n", " ") for line in lines))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
        click.echo(f"\n#### {title}\n\n{fence}diff\n{body}\n{fence}")


def _summary(answer: Any) -> str:
    if not any(answer[key] for key in _CHANGES):
        return "No changes."
    counts = (
        (len(answer["resources"]), "resource", "to change"),
        (len(answer["nodes"]), "node", "to update"),
        (len(answer["evictions"]), "pod", "to evict"),
        (len(answer["starts"]), "pod", "to start"),
    )
    return f"Plan: {', '.join(f'{_count(number, noun)} {verb}' for number, noun, verb in counts)}."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _sections(answer: Any) -> Iterator[tuple[str, list[str]]]:
    sections = {
        "Resources": [
            f"{_SIGNS[each['action']]} {each['kind']} {each['name']}"
            + (f" ({', '.join(each['fields'])})" if each["fields"] else "")
            for each in answer["resources"]
        ],
        "Held back by a guard": [f"! {each['kind']} {each['name']}: {each['message']}" for each in answer["heldBack"]],
        "Nodes": list(_node_lines(answer["nodes"])),
        "Pods evicted": [f"- {each['pod']}, {_when(each)}: {each['why']}" for each in answer["evictions"]],
        "DaemonSets shut out": [
            f"! {each['daemonSet']}, by {each['taint']}, from {listing(each['nodes'])}" for each in answer["shutOut"]
        ],
        "Running pods whose replacements would not fit": [
            f"! {listing(pods)}: {why}" for why, pods in _grouped(answer["noReplacement"], "why", "pod").items()
        ],
        "Waiting pods that would start": [f"+ {each['pod']} on {each['node']}" for each in answer["starts"]],
        "Shares": [
            f"~ {each['queue']} in {each['partition']}: {_share(each['before'])} -> {_share(each['after'])}"
            for each in answer["shares"]
        ],
        "Workloads": list(map(_workload_line, answer["workloads"])),
        "Not ready afterwards": [f"! {each['kind']} {each['name']}: {each['message']}" for each in answer["notReady"]],
    }
    for title, lines in sections.items():
        if lines:
            most = LISTED * (4 if title == "Nodes" else 1)
            yield (
                title,
                lines[:most] + [f"... and {len(lines) - most} more lines; -o json has them all"] * (len(lines) > most),
            )


def _grouped(rows: list[Any], by: str, field: str) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for row in rows:
        groups.setdefault(row[by], []).append(row[field])
    return groups


def _node_lines(changes: list[Any]) -> Iterator[str]:
    """Nodes that change alike are shown once."""
    rows = [{"node": each["node"], "how": "\n".join(_differences(each))} for each in changes]
    for how, nodes in _grouped(rows, "how", "node").items():
        yield f"~ {listing(nodes)}"
        yield from (f"    {line}" for line in how.splitlines())


def _differences(change: Any) -> Iterator[str]:
    if change["partition"]["from"] != change["partition"]["to"]:
        yield f"~ partition {change['partition']['from']} -> {change['partition']['to']}"
    for key, label in change["labels"].items():
        if label["from"] is not None:
            yield f"- label {key}={label['from']}"
        if label["to"] is not None:
            yield f"+ label {key}={label['to']}"
    yield from (f"- taint {taint}" for taint in change["taintsRemoved"])
    yield from (f"+ taint {taint}" for taint in change["taintsAdded"])


def _when(eviction: Any) -> str:
    return (
        f"after {eviction['afterSeconds']} s"
        if eviction["afterSeconds"]
        else "in its turn"
        if eviction["reason"] == "Drained"
        else "at once"
    )


def _share(share: Any) -> str:
    return (
        f"{share.get('guaranteed', 'nothing')} guaranteed, at most {share.get('maximum', 'nothing')}"
        if share
        else "no share"
    )


def _workload_line(each: Any) -> str:
    where = listing(f"{node} ({count})" if count > 1 else node for node, count in each["nodes"].items())
    fitting = f"{each['fit']} of {_count(each['pods'], 'pod')} would start{f', on {where}' if where else ''}."
    return (
        f"+ {each['workload']}: {fitting}"
        if each["fit"] == each["pods"]
        else f"! {each['workload']}: {fitting} {each['why']}"
    )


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
        say(f"{_count(len(findings), 'fault')} in {_count(checked, 'resource')}.", fg="red" if findings else "green")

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
