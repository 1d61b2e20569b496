"""make bench"""

from dataclasses import astuple
from pathlib import Path
from statistics import median

import click
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from benchmarks.chart import bars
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
                progress.console.print(
                    f"{workload.name}: {scheduler}: {result.rate:.0f} pods/s, first at {result.first_bind:.1f} s"
                )
                results[scheduler].append(astuple(result))
    progress.remove_task(bar)
    return {scheduler: Result(*map(median, zip(*rows, strict=True))) for scheduler, rows in results.items()}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BY_NAME)))
@click.option("--runs", default=3, show_default=True, help="Runs of each scheduler; the table shows medians.")
@click.option("--heddle-only", is_flag=True, help="Leave kube-scheduler out.")
@click.option("--chart", type=click.Path(path_type=Path), help="Also draw the rates into this SVG file.")
def main(names, runs, heddle_only, chart):
    """Race Heddle against kube-scheduler on these workloads, or on all. Run nothing else meanwhile."""
    console, folder = Console(width=130), binaries.find()
    table = Table(
        "Workload", "Pods/s", "Ratio", "First bind, s", "Peak MB", "CPU ms/pod", title="Heddle / kube-scheduler"
    )
    with Progress(console=console, refresh_per_second=1) as progress:
        plain, rates = None, {}
        for workload in [BY_NAME[name] for name in names] or WORKLOADS:
            schedulers = SCHEDULERS if workload.rival and not heddle_only else SCHEDULERS[:1]
            ours, *theirs = results = measure(folder, workload, schedulers, runs, progress).values()
            plain = ours if workload.name == "plain" else plain
            if theirs:
                rates[workload.name] = {"Heddle": ours.rate, "kube-scheduler": theirs[0].rate}
            ratio = (
                f"{ours.rate / theirs[0].rate:.1f}x"
                if theirs
                else f"{ours.rate / plain.rate:.0%} of plain"
                if plain
                else ""
            )
            rate, *rest = (
                " / ".join(f"{value:.{digits}f}" for value in column)
                for column, digits in zip(zip(*map(astuple, results), strict=True), (0, 1, 0, 2), strict=True)
            )
            table.add_row(workload.name, rate, ratio, *rest)
    console.print(table)
    if chart:
        chart.write_text(bars("Pods bound per second", rates))


main()
