"""Chooses devices for a pod's claims on one node.

Once each request has its option and each constraint its value, what is left is a bipartite matching.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from heddle.cluster.inventory import Inventory, Offer, Site
from heddle.model.devices import MAX_DEVICES, Attribute, Constraint, DeviceId, Option, Request, covers

Demand = tuple[tuple[Request, ...], tuple[Constraint, ...]]  # of one claim
MAX_COMBINATIONS = 256  # on one node


class TooIntricateError(Exception):
    pass


class Pick(NamedTuple):
    claim: int
    request: str
    option: Option
    offers: list[Offer]  # first those to choose from, and in the end those chosen
    amount: int


def allocate(
    inventory: Inventory, demands: Sequence[Demand], sites: Sequence[Site], is_free: Callable[[DeviceId], bool]
) -> list[Pick] | None:
    def options(claim: int, request: Request) -> Iterator[Pick]:
        for name, option in request.options:
            by_site = inventory.select(option.device_class_name, option.selectors).by_site
            matching = [offer for site in sites for offer in by_site.get(site, ())]
            count = len(matching) if option.takes_all else option.count
            free = matching if option.admin_access else [offer for offer in matching if is_free(offer.id)]
            if 0 < count <= len(free) and (not option.takes_all or inventory.incomplete.isdisjoint(sites)):
                yield Pick(claim, name, option, free, count)

    choices = [options(claim, request) for claim, (requests, _) in enumerate(demands) for request in requests]
    constraints = [(claim, each) for claim, (_, listed) in enumerate(demands) for each in listed]
    tried = 0
    for picks in product(*choices):
        for values in product(*(_values(picks, *each) for each in constraints)):
            narrowed = list(picks)
            for (claim, constraint), value in zip(constraints, values, strict=True):
                narrowed = [_narrowed(pick, claim, constraint, value) for pick in narrowed]
            if (found := _match(narrowed)) is not None:
                return found
            if (tried := tried + 1) > MAX_COMBINATIONS:
                raise TooIntricateError
        if (tried := tried + 1) > MAX_COMBINATIONS:
            raise TooIntricateError
    return None


def _values(picks: Sequence[Pick], claim: int, constraint: Constraint) -> list[Attribute | None]:
    """Those that enough devices have. The rarest goes first, which leaves the larger islands whole."""
    bound = [pick for pick in picks if pick.claim == claim and covers(constraint.requests, pick.request)]
    if not bound:
        return [None]
    counts = Counter(offer.attribute(constraint.match_attribute) for offer in bound[0].offers)
    return sorted(
        (value for value, count in counts.items() if value and count >= bound[0].amount), key=counts.__getitem__
    )


def _narrowed(pick: Pick, claim: int, constraint: Constraint, value: Attribute | None) -> Pick:
    if pick.claim != claim or not covers(constraint.requests, pick.request):
        return pick
    return pick._replace(offers=[each for each in pick.offers if each.attribute(constraint.match_attribute) == value])


def _match(picks: list[Pick]) -> list[Pick] | None:
    holder: dict[tuple[Offer, int], int] = {}
    sizes = Counter[int]()

    def take(number: int, visited: set[tuple[Offer, int]]) -> bool:
        pick = picks[number]
        # Administrative access takes nothing from other claims.
        seats = [(offer, pick.claim if pick.option.admin_access else -1) for offer in pick.offers]
        for seat in sorted(seats, key=holder.__contains__):
            if seat not in visited and holder.get(seat) != number:
                visited.add(seat)
                if seat not in holder or take(holder[seat], visited):
                    holder[seat] = number
                    return True
        return False

    for number, pick in enumerate(picks):
        sizes[pick.claim] += pick.amount
        if sizes[pick.claim] > MAX_DEVICES or not all(take(number, set()) for _ in range(pick.amount)):
            return None
    return [
        pick._replace(offers=[offer for (offer, _), each in holder.items() if each == number])
        for number, pick in enumerate(picks)
    ]
