"""The devices on offer, as the slices and classes stand at one moment."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from heddle.model import names
from heddle.model.affinity import NodeSelector
from heddle.model.caches import Cache
from heddle.model.devices import Attribute, Device, DeviceClass, DeviceId, Selector, Slice, SliceSpec

# A node's name, the selector of the nodes that reach a device over the network, or None for all nodes.
Site = str | NodeSelector | None


@dataclass(slots=True, eq=False)
class Offer:
    id: DeviceId
    device: Device
    site: Site

    def attribute(self, qualified: str) -> Attribute | None:
        domain, _, name = qualified.partition("/")
        attributes = self.device.attributes
        return attributes.get(qualified) or (attributes.get(name) if domain == self.id.driver else None)


class Selection(NamedTuple):
    by_site: dict[Site, list[Offer]]
    fault: str = ""  # why the selectors could not be evaluated, in which case there are no devices


class Inventory:
    """It never changes once built: a new slice or class makes a new one."""

    def __init__(self, slices: Iterable[Slice], classes: Mapping[str, DeviceClass]) -> None:
        self.classes = dict(classes)
        self.offers: dict[DeviceId, Offer] = {}
        self.incomplete: set[Site] = set()  # those where a driver is still publishing
        pools: dict[tuple[str, str], list[SliceSpec]] = {}
        for each in slices:
            pools.setdefault((each.spec.driver, each.spec.pool.name), []).append(each.spec)
        for pool in pools.values():
            self._add(pool)
        self.remote = list(dict.fromkeys(each.site for each in self.offers.values() if not isinstance(each.site, str)))
        self._selections = Cache[tuple[Selector, ...], Selection](64)
        self.capacity: dict[str, dict[str, int]] = {}  # by node, then by resource
        self.largest = Counter[str]()  # by class: the most that one site has
        self.local: set[str] = set()  # the classes that have no device on the network
        for name in classes:
            self._count(name)

    def select(self, class_name: str, selectors: tuple[Selector, ...] = ()) -> Selection:
        together = self.classes[class_name].spec.selectors + selectors
        return self._selections.fetch(together, lambda: self._select(together))

    def _add(self, pool: list[SliceSpec]) -> None:
        newest = max(each.pool.generation for each in pool)
        current = [each for each in pool if each.pool.generation == newest]
        if len(current) != current[0].pool.resource_slice_count:
            self.incomplete.update(each.node_name or each.node_selector for each in current)
        offers = [
            Offer(DeviceId(each.driver, each.pool.name, device.name), device, each.node_name or each.node_selector)
            for each in current
            for device in each.devices
            if not (each.per_device_node_selection or device.exotic)
        ]
        if len(by_id := {offer.id: offer for offer in offers}) == len(offers):  # a name given twice spoils its pool
            self.offers |= by_id

    def _select(self, selectors: tuple[Selector, ...]) -> Selection:
        # The CEL library is slow to import, and many clusters have no use for it.
        from heddle.match.device_selectors import SelectorError, device_selector

        offers, by_site = list(self.offers.values()), dict[Site, list[Offer]]()
        try:
            for each in selectors:
                accepts = device_selector(each.cel.expression).accepts
                offers = [offer for offer in offers if accepts(offer.id.driver, offer.device)]
        except SelectorError as error:
            return Selection({}, str(error))
        for offer in offers:
            by_site.setdefault(offer.site, []).append(offer)
        return Selection(by_site)

    def _count(self, class_name: str) -> None:
        by_site = self.select(class_name).by_site
        self.largest[class_name] = max(map(len, by_site.values()), default=0)
        if by_site.keys().isdisjoint(self.remote):
            self.local.add(class_name)
        for site, offers in by_site.items():
            if isinstance(site, str):
                self.capacity.setdefault(site, {})[names.DEVICES + class_name] = len(offers)
