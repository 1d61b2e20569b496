"""What a pod asks of a node, by the rules that the kubelet admits it with."""

from collections.abc import Callable
from functools import lru_cache
from operator import add

from heddle.model import names
from heddle.model.quantity import MAX_AMOUNT, amount
from heddle.model.wire import NO_LABELS, SHARING, Labels, Record

# For scoring alone, a container that asks for no cpu or memory counts as asking for this much.
_ASSUMED = {"cpu": 100, "memory": 200 * 2**20}
ANY_ADDRESS = "0.0.0.0"
SCORED = {"cpu": ":scored-cpu", "memory": ":scored-memory"}


class Resources(Record, frozen=True):
    requests: Labels = NO_LABELS


class Port(Record, frozen=True, rename={"port": "hostPort", "address": "hostIP"}):
    port: int = 0
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def clashes(self, other: "Port") -> bool:
        return (self.port, self.protocol) == (other.port, other.protocol) and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )


class Container(Record, frozen=True):
    name: str = ""
    image: str = ""
    restart_policy: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()

    @property
    def sidecar(self) -> bool:
        return self.restart_policy == "Always"


class ContainerStatus(Record, frozen=True):
    name: str
    resources: Resources | None = None
    allocated_resources: Labels = NO_LABELS


class Requests(Record, frozen=True, cache_hash=True):
    """Positive amounts by resource, the pod's own slot (`pods`) included."""

    amounts: tuple[tuple[str, int], ...]
    scored: tuple[tuple[str, int], ...]  # what it adds to its node for scoring, under the names of SCORED
    scored_as: tuple[tuple[str, int], ...]  # the same while it is being placed, when pod-level requests are left out

    def get(self, resource: str) -> int:
        for name, value in self.amounts + self.scored_as:
            if name == resource:
                return value
        return 0

    @property
    def gpus(self) -> int:
        return sum(value for name, value in self.amounts if name in names.GPUS)


def amounts(quantities: Labels) -> dict[str, int]:
    return {name: amount(name, text) for name, text in quantities.items()}


def _merged(combine: Callable[[int, int], int], one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    if not (one and other):
        return one or other
    return one | {name: combine(one.get(name, 0), value) for name, value in other.items()}


@lru_cache(maxsize=SHARING)
def pod_requests(
    containers: tuple[Container, ...],
    init_containers: tuple[Container, ...],
    pod_level: Resources,
    overhead: Labels,
    statuses: tuple[ContainerStatus, ...] = (),
    resize_refused: bool = False,
) -> Requests:
    """`statuses` matter during an in-place resize, when a container holds the larger of its old and new sizes."""
    reported = {status.name: status for status in statuses}

    def asked(container: Container, resizable: bool) -> dict[str, int]:
        wanted = amounts(container.resources.requests)
        status = reported.get(container.name)
        if not (resizable and status and status.resources):
            return wanted
        sizes = [amounts(status.resources.requests), amounts(status.allocated_resources)]
        sizes += [] if resize_refused else [wanted]
        return {name: max(size.get(name, 0) for size in sizes) for each in sizes for name in each}

    starting = [(asked(container, container.sidecar), container.sidecar) for container in init_containers]
    lasting = [asked(container, resizable=True) for container in containers]

    def total(assumed: dict[str, int], whole_pod: dict[str, int]) -> dict[str, int]:
        running: dict[str, int] = {}
        peak: dict[str, int] = {}
        for size, sidecar in starting:
            peak = _merged(max, peak, meanwhile := _merged(add, running, assumed | size))
            running = meanwhile if sidecar else running
        for size in lasting:
            running = _merged(add, running, assumed | size)
        sums = _merged(add, _merged(max, running, peak) | whole_pod, extra)
        return {name: min(value, MAX_AMOUNT) for name, value in sums.items()}

    def for_scoring(totals: dict[str, int]) -> tuple[tuple[str, int], ...]:
        return tuple([(key, totals.get(name, 0)) for name, key in SCORED.items()])

    whole_pod, extra = amounts(pod_level.requests), amounts(overhead)
    real = {name: value for name, value in total({}, whole_pod).items() if value > 0}
    scored = scored_as = for_scoring(total(_ASSUMED, {}))
    if whole_pod:
        scored = for_scoring(total({name: value for name, value in _ASSUMED.items() if name not in real}, whole_pod))
    return Requests((*sorted(real.items()), ("pods", 1)), scored, scored_as)
