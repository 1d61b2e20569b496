"""Would these pods fit without those? Preemption, reservations, the descheduler, `plan` and `why` all ask here."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from types import TracebackType
from typing import Self

from heddle.cluster.allocation import Allocation
from heddle.cluster.state import Transaction
from heddle.scheduler.cycle import AssumedPod, CycleRunner
from heddle.scheduler.placement import place
from heddle.scheduler.queue.pods import QueuedPod, in_groups


class DryRun:
    """A block in which pods are removed and placed for real, on the real paths, and which always rolls back.

    A dry run may be opened inside another, and then sees what the outer one has done.
    """

    def __init__(self, outer: CycleRunner, *, ignores_maxima: bool = False) -> None:
        self.runner = CycleRunner(outer.cluster, outer.rng, outer.now, outer.waiting, dry_run=True)
        self.runner.ignores_maxima = ignores_maxima or outer.ignores_maxima
        self._cluster = outer.cluster
        self._transaction = outer.cluster.transaction()

    def __enter__(self) -> Self:
        self._transaction.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._transaction.__exit__(kind, error, trace)

    def remove(self, allocations: Iterable[Allocation]) -> None:
        for allocation in dict.fromkeys(allocations):
            self._cluster.remove(allocation)

    def place_all(self, pods: list[QueuedPod]) -> list[AssumedPod] | None:
        """None unless every one of them finds a node."""
        assumed = [each for group in in_groups(pods) for each in place(self.runner, group).assumed]
        return assumed if len(assumed) == len(pods) else None

    @contextlib.contextmanager
    def trial(self) -> Iterator[Transaction]:
        """A step of the dry run, which is undone at once unless it is committed."""
        assumed = self.runner.assumed
        earlier = len(assumed)
        try:
            with self._cluster.transaction() as transaction:
                yield transaction
        finally:
            while not transaction.committed and len(assumed) > earlier:
                assumed.popitem()


def would_fit(
    runner: CycleRunner, pods: list[QueuedPod], without: Iterable[Allocation], nominated: Mapping[str, int]
) -> list[AssumedPod] | None:
    """Where all of the pods would go. Each tries its `nominated` slot first."""
    with DryRun(runner) as dry_run:
        dry_run.runner.nominated.update(nominated)
        dry_run.remove(without)
        return dry_run.place_all(pods)
