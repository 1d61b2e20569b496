"""The operator's configuration: a KubeSchedulerConfiguration, with a few keys of Heddle's own."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from heddle.api.schema import LabelKey, Model, NodeName, Rule
from heddle.model import names
from heddle.model.node import NODE_NAME
from heddle.model.requests import Requests
from heddle.model.wire import Json

Percentage = Annotated[int, Field(ge=0, le=100)]


class PluginRef(Model):
    name: str
    """The plugin's name. Under `disabled`, "*" is every default plugin."""
    weight: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    """What its score is multiplied by. Omitted or zero, it is 1."""


class PluginSet(Model):
    enabled: list[PluginRef] = []
    """Plugins to add, or to give another weight."""
    disabled: list[PluginRef] = []
    """Default plugins to leave out."""


class Plugins(Model):
    """The plugins at each extension point. `multiPoint` is every point that a plugin implements."""

    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    demote: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()


class PluginConfig(Model):
    name: str
    """The plugin's name."""
    args: dict[str, Any] = {}
    """Its arguments."""


class ProfileConfig(Model):
    scheduler_name: NodeName = names.SCHEDULER
    """Pods with this schedulerName use the profile."""
    percentage_of_nodes_to_score: Percentage | None = None
    """Replaces the top-level value."""
    plugins: Plugins = Plugins()
    """Changes to the default plugins, by extension point."""
    plugin_config: list[PluginConfig] = []
    """Plugins' arguments."""


class TlsConfig(Model):
    insecure: bool = False
    """Do not verify the extender's certificate."""
    server_name: str = ""
    """The name to verify it for."""
    ca_file: str = ""
    """The authority to verify it with. `caData` is the same in base64, and so on."""
    ca_data: str = ""
    cert_file: str = ""
    """Heddle's client certificate."""
    cert_data: str = ""
    key_file: str = ""
    """Its key."""
    key_data: str = ""


class ManagedResource(Model):
    name: str
    """An extended resource."""
    ignored_by_scheduler: bool = False
    """Leave it to the extender to check that it fits."""


class ExtenderConfig(Model):
    url_prefix: Annotated[str, Field(pattern="^https?://.")]
    """Each call goes to urlPrefix/verb."""
    filter_verb: str = ""
    """Empty where the extender does not filter, and likewise for the other verbs."""
    prioritize_verb: str = ""
    preempt_verb: str = ""
    bind_verb: str = ""
    weight: Annotated[int, Field(ge=0)] = 0
    """What its scores are multiplied by."""
    enable_https: Annotated[bool, Field(alias="enableHTTPS")] = False
    """As in kube-scheduler, this turns verification off unless tlsConfig names an authority."""
    tls_config: TlsConfig = TlsConfig()
    http_timeout: Annotated[str, Field(pattern=r"^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h))+)$")] = "5s"
    """For each call."""
    node_cache_capable: bool = False
    """Send nodes' names, not whole nodes."""
    ignorable: bool = False
    """Go on without it when it fails."""
    managed_resources: list[ManagedResource] = []
    """Call it only for pods that request one of these."""

    rules = (Rule("prioritizeVerb needs a weight", "", lambda self: self.weight or not self.prioritize_verb),)

    @property
    def timeout(self) -> float:
        units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
        return (
            sum(float(number) * units[unit] for number, unit in re.findall(r"([0-9.]+)([a-z]+)", self.http_timeout))
            or 5
        )

    def wants(self, requests: Requests) -> bool:
        has_a_say = any((self.filter_verb, self.prioritize_verb, self.preempt_verb, self.bind_verb))
        return has_a_say and (
            not self.managed_resources or any(requests.get(each.name) for each in self.managed_resources)
        )


class Scopes(Model):
    rack: LabelKey = names.RACK
    """The node label that RACK stands for."""

    def key(self, scope: str) -> str:
        """The node label whose values are a scope's domains."""
        return {"NODE": NODE_NAME, "RACK": self.rack, "ZONE": names.ZONE}.get(scope, scope)


class EvictionConfig(Model):
    settle_seconds: Annotated[float, Field(ge=0)] = 300
    """For how long a pod must be misplaced, without a break, before `duringExecution: Evict` moves it."""
    victim_timeout_seconds: Annotated[float, Field(ge=0)] = 60
    """For how long after the end of its grace period a victim's room is still waited for."""


class GangConfig(Model):
    complete_seconds: Annotated[float, Field(ge=0)] = 120
    """For how long a gang may stay partly bound, or lack room for a replacement, before it is evicted whole."""
    hold_seconds: Annotated[float, Field(ge=0)] = 1800
    """For how long a job's reservation stands alone, before the next job of its queue may make one too. Zero turns
    reservations off."""


class Config(Model):
    api_version: Literal["kubescheduler.config.k8s.io/v1", "heddle.dev/v1alpha1"] | None = None
    """Optional."""
    kind: Literal["KubeSchedulerConfiguration", "HeddleConfiguration"] | None = None
    """Optional."""
    profiles: Annotated[list[ProfileConfig], Field(min_length=1, max_length=64)] = [ProfileConfig()]
    """The scheduler names that Heddle answers to. Routed pods get `heddle` or, where there is none, the first."""
    percentage_of_nodes_to_score: Percentage = 100
    """Score only a random sample of the feasible nodes: this share of the cluster, and at least 100. Zero shrinks
    the share as the cluster grows, as in kube-scheduler."""
    extenders: list[ExtenderConfig] = []
    """HTTP extenders, for all profiles."""
    pod_initial_backoff_seconds: Annotated[float, Field(gt=0)] = 1
    """The wait after a pod's first failed bind or plugin error. It doubles with each further one."""
    pod_max_backoff_seconds: Annotated[float, Field(gt=0)] = 10
    """The longest such wait."""
    scopes: Scopes = Scopes()
    eviction: EvictionConfig = EvictionConfig()
    gangs: GangConfig = GangConfig()
    exempt_namespaces: list[str] = []
    """Namespaces that policies and limits leave alone, besides kube-system, Heddle's own and those labelled
    heddle.dev/exempt."""

    # kube-scheduler's settings for its own process, accepted so that its file works as it is.
    parallelism: Any = None
    leader_election: Any = None
    client_connection: Any = None
    enable_profiling: Any = None
    enable_contention_profiling: Any = None
    delay_cache_until_active: Any = None

    rules = (
        Rule(
            "each profile needs a schedulerName of its own",
            "",
            lambda self: len({profile.scheduler_name for profile in self.profiles}) == len(self.profiles),
        ),
        Rule("only one extender may bind", "", lambda self: sum(bool(each.bind_verb) for each in self.extenders) < 2),
    )

    @cached_property
    def profile_names(self) -> list[str]:
        return [profile.scheduler_name for profile in self.profiles]

    @cached_property
    def default_profile(self) -> str:
        return names.SCHEDULER if names.SCHEDULER in self.profile_names else self.profile_names[0]

    @property
    def exempt(self) -> tuple[str, ...]:
        return tuple(sorted({"kube-system", *self.exempt_namespaces}))

    def public(self) -> Json:
        """What decides placement, without the extenders' addresses and keys."""
        ignored = [
            each.model_dump(by_alias=True)
            for extender in self.extenders
            for each in extender.managed_resources
            if each.ignored_by_scheduler
        ]
        own = self.model_dump(by_alias=True, exclude_defaults=True, exclude={"extenders", "client_connection"})
        return own | ({"extenders": [{"urlPrefix": "http://hidden", "managedResources": ignored}]} if ignored else {})
