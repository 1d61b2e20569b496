"""A plan as people read it: in a terminal, or in a pull request."""

import re
from collections.abc import Iterator
from typing import Any

import click

from heddle.cli.common import printable
from heddle.cli.read_only import say
from heddle.model.problem import listing

LISTED = 25  # lines of a section; -o json has them all
_COLOURS = {"+": "green", "-": "red", "~": "yellow", "!": "magenta"}
_SIGNS = {"create": "+", "update": "~", "delete": "-"}
_CHANGES = ("resources", "nodes", "evictions", "starts", "workloads")


def has_changes(answer: Any) -> bool:
    return any(answer[key] for key in _CHANGES)


def as_text(answer: Any) -> None:
    for title, lines in _sections(answer):
        say(title, bold=True)
        for line in lines:
            say(f"  {line}", fg=_COLOURS.get(line.lstrip()[:1]))
        say()
    say(_summary(answer), bold=True)


def as_markdown(answer: Any) -> None:
    """Users' text goes only into code blocks, behind a fence that it cannot close."""
    click.echo(f"**{_summary(answer)}**")
    for title, lines in _sections(answer):
        body = printable("\n".join(line.replace("\n", " ") for line in lines))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
        click.echo(f"\n#### {title}\n\n{fence}diff\n{body}\n{fence}")


def _summary(answer: Any) -> str:
    if not has_changes(answer):
        return "No changes."
    counts = (
        (len(answer["resources"]), "resource", "to change"),
        (len(answer["nodes"]), "node", "to update"),
        (len(answer["evictions"]), "pod", "to evict"),
        (len(answer["starts"]), "pod", "to start"),
    )
    return f"Plan: {', '.join(f'{counted(number, noun)} {verb}' for number, noun, verb in counts)}."


def counted(number: int, noun: str) -> str:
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
        "Running pods that could then be reclaimed": [
            f'! {listing(pods)}: on a node of partition "{partition}", whose own pods may evict borrowers'
            for partition, pods in _grouped(answer["newBorrowers"], "partition", "pod").items()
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
    fitting = f"{each['fit']} of {counted(each['pods'], 'pod')} would start{f', on {where}' if where else ''}."
    return (
        f"+ {each['workload']}: {fitting}"
        if each["fit"] == each["pods"]
        else f"! {each['workload']}: {fitting} {each['why']}"
    )
