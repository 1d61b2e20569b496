"""PlacementPolicy: where pods go."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from heddle.api.constraint_fields import ConstraintText, Limits, Preference, Scope, Tag
from heddle.api.schema import (
    Duration,
    Int32,
    LabelKey,
    LabelValue,
    Model,
    NodeName,
    Rule,
    ShortName,
    Status,
    filled,
    seconds_of,
)
from heddle.api.selectors import Namespaces, Selector, namespace_choices
from heddle.match import language
from heddle.match.expr import ALWAYS, Expr, Has, all_of, any_of
from heddle.match.facts import REQUESTS
from heddle.model.names import KEY_PATTERN
from heddle.model.taints import Toleration

MAX_GANG = 100_000


class TolerationSpec(Model):
    """A toleration, as in a pod."""

    key: Annotated[str, Field(max_length=317, pattern=f"^$|{KEY_PATTERN}")] = ""
    """The taint's key. Empty, with operator Exists, matches every key."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Whether the taint's value must equal `value`."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    """The taint's effect. Empty matches all three."""
    toleration_seconds: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """How long the pod may stay under a NoExecute taint. Without it, for ever."""

    rules = (
        Rule(
            "a toleration without a key needs operator Exists",
            f"{filled('key')} || self.operator == 'Exists'",
            lambda self: self.key or self.operator == "Exists",
        ),
        Rule(
            "operator Exists takes no value",
            f"self.operator != 'Exists' || !{filled('value')}",
            lambda self: self.operator != "Exists" or not self.value,
        ),
        Rule(
            "tolerationSeconds needs effect NoExecute",
            "!has(self.tolerationSeconds) || (has(self.effect) && self.effect == 'NoExecute')",
            lambda self: self.toleration_seconds is None or self.effect == "NoExecute",
        ),
    )


class GangRule(NamedTuple):
    size: int | None
    within: str | None
    prefer_within: str | None


class GangSpec(Model):
    """All or nothing. The pods of one application, or else of one owner, form a gang."""

    size: Annotated[int, Field(ge=1, le=MAX_GANG)] | None = None
    """How many pods must start together. Without it: the sum of `placement`'s counts, or else the owner's size."""
    within: Scope | None = None
    """All in one node, rack, zone or value of this node label."""
    prefer_within: Scope | None = None
    """In as few of those as possible."""

    rules = (
        Rule(
            "give within or preferWithin, not both",
            "!(has(self.within) && has(self.preferWithin))",
            lambda self: not (self.within and self.prefer_within),
        ),
    )

    def compile(self) -> GangRule:
        return GangRule(self.size, language.scope(self.within or ""), language.scope(self.prefer_within or ""))


@dataclass(frozen=True, eq=False)
class Policy:
    name: str
    selects: Expr
    priority: int
    partition: str | None
    queue: str | None
    borrow: bool | None
    profile: str | None
    tolerations: tuple[Toleration, ...]
    app: str | None
    tags: tuple[str, ...]
    placement: language.Spec
    prefer: tuple[tuple[language.Spec, int], ...]
    max_per: tuple[tuple[str, int], ...]
    handler: str | None
    gang: GangRule | None
    during_execution: str | None
    preemptible: bool | None
    min_runtime: int | None  # seconds
    enforced: bool
    fault: str  # a constraint that cannot be read: the policy still selects its pods, and they wait


class PlacementPolicySpec(Model):
    """Chooses pods, hands them to Heddle, and says where they go. Each kind of selector given must match."""

    pod_selector: Selector | None = None
    """Chooses pods by label."""
    namespace_selector: Selector | None = None
    """Chooses pods by their namespace's labels."""
    namespaces: Namespaces | None = None
    """Chooses pods by their namespace's name, in addition to namespaceSelector. "*" is every namespace."""
    requests_any_of: Annotated[list[LabelKey], Field(min_length=1, max_length=32)] | None = None
    """Chooses pods that request one of these resources, such as nvidia.com/gpu, or claim a DeviceClass of that name."""
    priority: Int32 = 0
    """Where policies disagree on a single value, the higher wins, then the first by name."""
    partition: ShortName | None = None
    """The partition that the pods run in."""
    queue: ShortName | None = None
    """Their queue, which must admit their namespace."""
    borrow: bool | None = None
    """Whether pods of the default partition may borrow. All but Spark drivers and Ray heads may by default."""
    profile: NodeName | None = None
    """The scheduler profile, for pods that name no other than the default."""
    tolerations: Annotated[list[TolerationSpec], Field(max_length=32)] = []
    """Added to the pods."""
    app: Tag | None = None
    """Makes the selected pods of each namespace one application."""
    tags: Annotated[list[Tag], Field(max_length=32)] = []
    """Allocation tags, which constraints count."""
    placement: ConstraintText | None = None
    """A hard constraint, such as AND(python!=3:NOTIN,NODE,db), or a whole spec with source tags."""
    prefer: Annotated[list[Preference], Field(max_length=16)] = []
    """Soft constraints."""
    max_per: Limits = {}
    """By node, rack, zone or node label key: at most this many of the application's selected pods."""
    handler: Literal["Scheduler", "Processor"] | None = None
    """Scheduler, the default, places pods one by one. Processor places an application's waiting pods as one batch."""
    gang: GangSpec | None = None
    during_execution: Literal["Ignore", "Evict"] | None = None
    """Evict moves a running pod once its partition or placement no longer holds. The default is Ignore."""
    preemptible: bool | None = None
    """If false, preemption and reclaim never evict the pods, and so they start only within their queue's guarantee."""
    min_runtime: Duration | None = None
    """Preemption and reclaim do not evict a pod before it has run this long, such as 90s, 15m, 8h or 7d."""
    enforced: bool = False
    """Its values beat all others, the pod's own included, and its constraints always hold."""

    rules = (
        Rule(
            "a policy needs podSelector, namespaceSelector, namespaces or requestsAnyOf",
            "has(self.podSelector) || has(self.namespaceSelector) || has(self.namespaces) || has(self.requestsAnyOf)",
            lambda self: self.pod_selector or self.namespace_selector or self.namespaces or self.requests_any_of,
        ),
    )

    def compile(self, name: str) -> Policy:
        faults = []

        def parsed(field: str, text: str | None) -> language.Spec:
            try:
                return () if text is None else language.parse(text)
            except language.ConstraintError as error:
                faults.append(f"{field}: {error}")
                return ()

        return Policy(
            name=name,
            selects=self._selects(),
            priority=self.priority,
            partition=self.partition,
            queue=self.queue,
            borrow=self.borrow,
            profile=self.profile,
            tolerations=tuple(Toleration(**toleration.model_dump()) for toleration in self.tolerations),
            app=self.app,
            tags=tuple(self.tags),
            placement=parsed("placement", self.placement),
            prefer=tuple((parsed("prefer", each.placement), each.weight) for each in self.prefer),
            max_per=tuple((language.scope(scope) or scope, most) for scope, most in self.max_per.items()),
            handler=self.handler,
            gang=self.gang.compile() if self.gang else None,
            during_execution=self.during_execution,
            preemptible=self.preemptible,
            min_runtime=seconds_of(self.min_runtime),
            enforced=self.enforced,
            fault="; ".join(faults),
        )

    def _selects(self) -> Expr:
        labels = self.pod_selector.compile() if self.pod_selector else ALWAYS
        requests = any_of(*(Has(REQUESTS + name) for name in self.requests_any_of)) if self.requests_any_of else ALWAYS
        namespaces = namespace_choices(self.namespace_selector, self.namespaces) or [ALWAYS]
        return any_of(*(all_of(labels, requests, choice) for choice in namespaces))


class PlacementPolicyStatus(Status):
    """The pods that the policy selects."""

    pods: int | None = None
    """How many live pods it selects."""
    waiting: int | None = None
    """How many of them wait for Heddle to place them."""
    unrouted: int | None = None
    """How many of them belong to another scheduler, as those created before the policy do."""
