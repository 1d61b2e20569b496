"""Which partition each node belongs to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from heddle.api.partition import Partition
from heddle.model import names
from heddle.model.node import Node

REPLACE_AFTER = 600.0
# When this many of a partition's candidates are NotReady, the fault is likely the network's: nobody is replaced.
OUTAGE_SHARE = 0.25
OUTAGE_NODES = 3


@dataclass
class Membership:
    of: dict[str, str] = field(default_factory=dict)  # node to partition; those of the default are left out
    review_at: float = float("inf")


def assign(
    candidates: Mapping[Partition, list[Node]], current: Mapping[str, str], load: Callable[[str], int], now: float
) -> Membership:
    result = Membership()

    def appeal(node: Node) -> tuple[bool, int, bool, str]:
        return not node.healthy, load(node.name), current.get(node.name, names.DEFAULT) != names.DEFAULT, node.name

    ranked = sorted(candidates, key=lambda partition: (-partition.priority, partition.name))
    for _, group in groupby(ranked, key=lambda partition: partition.priority):
        # Among equals every partition first keeps its own, and only then do they take more, by name.
        peers = list(group)
        kept: dict[Partition, list[Node]] = {}
        for partition in peers:
            matching = candidates[partition]
            members = [
                node for node in matching if current.get(node.name) == partition.name and node.name not in result.of
            ]
            room = partition.room(len(matching))
            if len(members) > room:
                members = sorted(members, key=lambda node: (not node.healthy, -load(node.name), node.name))[:room]
            kept[partition] = members
            result.of |= {node.name: partition.name for node in members}
        for partition in peers:
            matching = candidates[partition]
            free = [node for node in matching if node.name not in result.of]
            if partition.size is not None:
                room = partition.room(len(matching)) - len(kept[partition])
                failed = _failed(kept[partition], matching, result, now)
                if room or failed:
                    free.sort(key=appeal)
                spares = [node for node in free[room:] if node.healthy][: len(failed)]
                for node in failed[: len(spares)]:
                    del result.of[node.name]
                free = free[:room] + spares
            result.of |= {node.name: partition.name for node in free}
    return result


def _failed(members: list[Node], matching: list[Node], result: Membership, now: float) -> list[Node]:
    """The members that have been NotReady for long enough to be replaced."""
    down = sum(node.not_ready_since is not None for node in matching)
    if down >= max(OUTAGE_NODES, OUTAGE_SHARE * len(matching)):
        return []
    due = [(node.not_ready_since + REPLACE_AFTER, node) for node in members if node.not_ready_since is not None]
    result.review_at = min([result.review_at, *(moment for moment, _ in due if moment > now)])
    return [node for moment, node in due if moment <= now]
