"""make bench"""

from collections import defaultdict
from dataclasses import astuple
from itertools import product
from pathlib import Path
from statistics import median

import click
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from benchmarks.chart import bars
from benchmarks.race import Result, prepared, race
from benchmarks.steady import steady
from benchmarks.workloads import WORKLOADS
from heddle.sandbox import binaries

BY_NAME = {workload.name: workload for workload in WORKLOADS}
STEADY = "steady"
# Those of a Result after its rate, with their decimals.
COLUMNS = {"First bind, s": 1, "Peak MB": 0, "CPU ms/pod": 2, "Last Event, s": 0, "Statuses/s": 0, "Lease gap, s": 1}


def measure(folder, workload, schedulers, runs, progress):
    """The median of each figure, by scheduler. Their runs alternate, so that drift in the machine hits both."""
    bar = progress.add_task(f"{workload.name}: creating objects", total=None)
    results = {scheduler: [] for scheduler in schedulers}
    with prepared(folder, workload) as data:
        for run, scheduler in product(range(runs), schedulers):
            progress.reset(bar, description=f"{workload.name}: {scheduler}, run {run + 1}", total=workload.pods)
            result = race(folder, data, workload, scheduler, lambda done: progress.update(bar, completed=done))
            progress.console.print(
                f"{workload.name}: {scheduler}: {result.rate:.0f} pods/s, first at {result.first_bind:.1f} s"
            )
            results[scheduler].append(astuple(result))
    progress.remove_task(bar)
    return {scheduler: Result(*map(median, zip(*rows, strict=True))) for scheduler, rows in results.items()}


def throughput_table(results, schedulers):
    table = Table("Workload", "Pods/s", "Ratio", *COLUMNS, title=" / ".join(map(str, schedulers)))
    for name, by_scheduler in results.items():
        (ours, *theirs), against = by_scheduler.values(), BY_NAME[name].against
        ratio = f"{ours.rate / results[against]['heddle'].rate:.0%} of {against}" if against in results else ""
        rate, *rest = (
            " / ".join(f"{value:.{digits}f}" for value in column if value)
            for column, digits in zip(
                zip(*map(astuple, by_scheduler.values()), strict=True), (0, *COLUMNS.values()), strict=True
            )
        )
        table.add_row(name, rate, f"{ours.rate / theirs[0].rate:.2f}x" if theirs else ratio, *rest)
    return table


def steady_table(folder, schedulers, runs, progress):
    figures, table = defaultdict(list), Table("With no backlog", "Median")
    for _, scheduler in progress.track(list(product(range(runs), schedulers)), description=STEADY):
        for name, value in steady(folder, scheduler).items():
            progress.console.print(f"{STEADY}: {name}: {value:.1f}")
            figures[name].append(value)
    for name, values in figures.items():
        table.add_row(name, f"{median(values):.1f}")
    return table


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*BY_NAME, STEADY]))
@click.option("--runs", default=3, show_default=True, help="Runs of each scheduler; the tables show medians.")
@click.option("--heddle-only", is_flag=True, help="Leave kube-scheduler out.")
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Race this other checkout of Heddle instead.",
)
@click.option("--chart", type=click.Path(path_type=Path), help="Also draw the rates into this SVG file.")
def main(names, runs, heddle_only, baseline, chart):
    """Race Heddle against kube-scheduler on these workloads, or on all. Run nothing else meanwhile."""
    console, folder, names = Console(width=150), binaries.find(), names or [*BY_NAME, STEADY]
    schedulers, results = ["heddle"] if heddle_only else ["heddle", baseline or "kube-scheduler"], {}
    with Progress(console=console, refresh_per_second=1) as progress:
        for workload in (BY_NAME[name] for name in names if name != STEADY):
            racing = ["heddle"] if workload.against and not baseline else schedulers
            results[workload.name] = measure(folder, workload, racing, runs, progress)
        if results:
            console.print(throughput_table(results, schedulers))
        if STEADY in names:
            console.print(steady_table(folder, schedulers, runs, progress))
    if chart:
        races = {name: each for name, each in results.items() if not BY_NAME[name].against}
        rates = {name: {scheduler: result.rate for scheduler, result in each.items()} for name, each in races.items()}
        chart.write_text(bars("Pods bound per second", rates))


main()
