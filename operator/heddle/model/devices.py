"""Dynamic Resource Allocation: the devices that drivers publish, and the claims on them."""

from typing import Any, NamedTuple

from heddle.model.affinity import NodeSelector
from heddle.model.wire import Json, Meta, Object, Record

FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_DEVICES, MAX_CONSUMERS = 32, 256  # of one claim


class DeviceId(NamedTuple):
    driver: str
    pool: str
    device: str


class Attribute(Record, frozen=True, rename={"number": "int", "flag": "bool"}):
    number: int | None = None
    flag: bool | None = None
    string: str | None = None
    version: str | None = None


class Capacity(Record, frozen=True):
    value: str


class Device(Record, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    taints: tuple[Any, ...] = ()
    consumes_counters: tuple[Any, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False

    @property
    def exotic(self) -> bool:
        """Whether it uses a feature that is alpha in Kubernetes 1.34."""
        return bool(self.taints or self.consumes_counters or self.binding_conditions or self.allow_multiple_allocations)


class Pool(Record, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Record, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()


class Slice(Object, frozen=True):
    spec: SliceSpec


class _Cel(Record, frozen=True):
    expression: str


class Selector(Record, frozen=True):
    cel: _Cel


class _ClassSpec(Record, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[Json, ...] = ()


class DeviceClass(Object, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class _CapacityRequests(Record, frozen=True):
    """Only its presence is read."""


class Option(Record, frozen=True):
    """One way to meet a request."""

    device_class_name: str
    name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: _CapacityRequests | None = None

    @property
    def takes_all(self) -> bool:
        return self.allocation_mode == "All"


class Request(Record, frozen=True):
    name: str
    exactly: Option | None = None
    first_available: tuple[Option, ...] = ()

    @property
    def options(self) -> list[tuple[str, Option]]:
        """In order of preference, each with the name that results give it."""
        if self.exactly:
            return [(self.name, self.exactly)]
        return [(f"{self.name}/{option.name}", option) for option in self.first_available]


class Constraint(Record, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


def covers(listed: tuple[str, ...] | list[str], request: str) -> bool:
    """Whether a constraint's or a configuration's list of requests takes in this one."""
    return not listed or request in listed or request.partition("/")[0] in listed


class Wanted(Record, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Json, ...] = ()


class ClaimSpec(Record, frozen=True):
    devices: Wanted = Wanted()


class Result(Record, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False

    @property
    def id(self) -> DeviceId:
        return DeviceId(self.driver, self.pool, self.device)


class Results(Record, frozen=True):
    results: tuple[Result, ...] = ()
    config: tuple[Json, ...] = ()


class AllocationResult(Record, frozen=True):
    """A claim's `status.allocation`."""

    devices: Results = Results()
    node_selector: NodeSelector | None = None

    @property
    def taken(self) -> list[DeviceId]:
        return [each.id for each in self.devices.results if not each.admin_access]


class Consumer(Record, frozen=True):
    resource: str
    name: str
    uid: str


class _ClaimStatus(Record, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()


class _ClaimMeta(Meta, frozen=True):
    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object, frozen=True):
    metadata: _ClaimMeta
    spec: ClaimSpec = ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()

    @property
    def consumers(self) -> list[str]:
        return [each.uid for each in self.status.reserved_for]


class _TemplateSpec(Record, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class ClaimTemplate(Object, frozen=True):
    spec: _TemplateSpec


class PodClaim(Record, frozen=True):
    """An entry of a pod's `resourceClaims`, or of its `resourceClaimStatuses`."""

    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""
