"""The operator's configuration: a KubeSchedulerConfiguration, with a few keys of Heddle's own."""

from typing import Annotated, Any, Literal

from pydantic import Field

from heddle.api.schema import Model, NodeName, Rule
from heddle.model import names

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
    pod_initial_backoff_seconds: Annotated[float, Field(gt=0)] = 1
    """The wait after a pod's first failed bind or plugin error. It doubles with each further one."""
    pod_max_backoff_seconds: Annotated[float, Field(gt=0)] = 10
    """The longest such wait."""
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
    )

    @property
    def default_profile(self) -> str:
        listed = [profile.scheduler_name for profile in self.profiles]
        return names.SCHEDULER if names.SCHEDULER in listed else listed[0]

    @property
    def exempt(self) -> tuple[str, ...]:
        return tuple(sorted({"kube-system", *self.exempt_namespaces}))
