"""heddle status and heddle dashboard"""

import time
from typing import Any

import click

from heddle.cli.common import connection, plain_errors, printable, serve
from heddle.cli.read_only import emit, engine_of, output_option, read_cluster, say, with_client
from heddle.model.errors import PlainError

BAR = 24
LISTED = 15


@click.command()
@connection
@click.option("-n", "--namespace", metavar="NAME", help="Show only this namespace's waiting pods and evictions.")
@output_option()
def status(kubeconfig: str | None, context: str | None, namespace: str | None, output: str) -> None:
    """Show partitions, queues, waiting work, coming evictions and resources that are not Ready.

    \b
    Example:
      heddle status
    """
    from heddle.api.kinds import PARTITION
    from heddle.explain.overview import overview

    with plain_errors():
        snapshot = with_client(kubeconfig, context, read_cluster)
        if PARTITION.resource.path() not in snapshot.lists:
            raise PlainError(
                "Heddle is not installed in this cluster; `heddle crds | kubectl apply -f -` adds its resources"
            )
    engine = engine_of(snapshot)
    engine.refresh(now := time.time())
    emit(overview(engine, now, namespace), output, _text)


def _bar(capacity: float, used: float, guaranteed: float = 0, maximum: float | None = None) -> str:
    """Use is solid, the guarantee is shaded, and dots go on to the maximum."""
    limits = ((used, "█"), (guaranteed, "░"), (capacity if maximum is None else maximum, "·"))
    cells = [
        next((mark for limit, mark in limits if limit and cell < max(round(BAR * limit / (capacity or 1)), 1)), " ")
        for cell in range(BAR)
    ]
    if 0 < guaranteed < used and (edge := round(BAR * guaranteed / (capacity or 1))) < BAR:
        cells[edge] = "┃"
    return "".join(cells)


def _table(header: list[str], rows: list[list[object]]) -> None:
    cells = [
        header,
        *([f"{value:g}" if isinstance(value, float) else printable(str(value)) for value in row] for row in rows),
    ]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells if rows else ():
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip(), bold=row is header)
    if rows:
        say()


def _text(answer: Any) -> None:
    _table(
        ["PARTITION", "NODES", "", "USED", "CAPACITY", "HELD", "UNIT", ""],
        [
            [
                each["name"],
                each["nodes"],
                _bar(each["capacity"], each["used"]),
                each["used"],
                each["capacity"],
                each["held"] or "",
                each["unit"],
                ", ".join(key for key in ("shared", "reclaim") if each[key]),
            ]
            for each in answer["partitions"]
        ],
    )
    rows: list[list[object]] = []
    for queue in answer["queues"]:
        name = "  " * queue["depth"] + queue["name"] + " (stopped)" * queue["stopped"]
        for number, share in enumerate(queue["shares"]):
            figures = [share[key] for key in ("used", "guaranteed", "maximum")]
            rows.append(
                [
                    name * (not number),
                    share["partition"],
                    _bar(share["capacity"], *figures),
                    *figures,
                    share["held"] or "",
                    share["borrowed"] or "",
                    share["unit"],
                ]
            )
        if not queue["shares"]:
            rows.append([name, *[""] * 8])
    _table(["QUEUE", "PARTITION", "", "USED", "GUARANTEED", "MAXIMUM", "HELD", "BORROWED", "UNIT"], rows)
    _table(["WAITING", "PODS"], list(map(list, answer["waitingByReason"].items())))
    _table(
        ["WAITING POD", "ALIKE", "QUEUE", "WHY"],
        [[each["pod"], each["pods"], each["queue"], each["message"]] for each in answer["waiting"][:LISTED]],
    )
    _table(
        ["TO BE EVICTED", "IN", "WHY"],
        [[each["pod"], f"{each['afterSeconds']} s", each["why"]] for each in answer["evictions"][:LISTED]],
    )
    _table(
        ["NOT READY", "REASON", "WHY"],
        [[f"{each['kind']}/{each['name']}", each["reason"], each["message"]] for each in answer["notReady"]],
    )


@click.command()
@connection
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. By default, any free one."
)
def dashboard(kubeconfig: str | None, context: str | None, port: int) -> None:
    """Serve a live, read-only page on loopback, with your own credentials, until Ctrl-C.

    \b
    Example:
      heddle dashboard --port 8321
    """
    from heddle.cli import logs
    from heddle.dashboard.server import Dashboard
    from heddle.engine.engine import Engine
    from heddle.explain.snapshot import usable_here
    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials
    from heddle.kube.published import published_config

    async def main() -> None:
        async with Client(Credentials(kubeconfig, context)) as client:
            config, remark = usable_here(await published_config(client))
            if remark:
                click.echo(printable(f"Warning: {remark}"), err=True)
            await Dashboard(client, Engine(config, seed=0)).run(port, click.echo)

    logs.configure("warning")
    with plain_errors():
        serve(main())
