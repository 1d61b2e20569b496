"""make bench"""

from dataclasses import astuple
from statistics import median

import click
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from benchmarks.race import Result, prepared, race
from benchmarks.workloads import WORKLOADS
from heddle.sandbox import binaries

BY_NAME = {workload.name: workload for workload in WORKLOADS}
SCHEDULERS = ("heddle", "kube-scheduler")


def measure(folder, workload, schedulers, runs, progress):
    """The median of each figure, by scheduler. Their runs alternate, so that drift in the machine hits both."""
    bar = progress.add_task(f"{workload.name}: creating objects", total=None)
    results = {scheduler: [] for scheduler in schedulers}
    with prepared(folder, workload) as data:
        for run in range(runs):
            for scheduler in schedulers:
                progress.reset(bar, description=f"{workload.name}: {scheduler}, run {run + 1}", total=workload.pods)
                result = race(folder, data, workload, scheduler, lambda done: progress.update(bar, completed=done))
                progress.console.print(f"{workload.name}: {scheduler}: {result.rate:.0f} pods/s")
                results[scheduler].append(astuple(result))
    progress.remove_task(bar)
    return {scheduler: Result(*map(median, zip(*rows, strict=True))) for scheduler, rows in results.items()}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BY_NAME)))
@click.option("--runs", default=3, show_default=True, help="Runs of each scheduler; the table shows medians.")
@click.option("--heddle-only", is_flag=True, help="Leave kube-scheduler out.")
def main(names, runs, heddle_only):
    """Race Heddle against kube-scheduler on these workloads, or on all. Run nothing else meanwhile."""
    console, folder = Console(width=130), binaries.find()
    table = Table(
        "Workload", "Pods/s", "Ratio", "First bind, s", "Peak MB", "CPU ms/pod", title="Heddle / kube-scheduler"
    )
    with Progress(console=console, refresh_per_second=1) as progress:
        for name in names or BY_NAME:
            results = list(
                measure(folder, BY_NAME[name], SCHEDULERS[: 1 if heddle_only else 2], runs, progress).values()
            )
            columns = zip(*map(astuple, results), strict=True)
            cells = [
                " / ".join(f"{value:.{digits}f}" for value in column)
                for column, digits in zip(columns, (0, 1, 0, 2), strict=True)
            ]
            table.add_row(
                name, cells[0], "" if heddle_only else f"{results[0].rate / results[1].rate:.1f}x", *cells[1:]
            )
    console.print(table)


main()
