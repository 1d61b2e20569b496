"""Builds profiles from the configuration, merging plugin lists by kube-scheduler's rules."""

from importlib.metadata import entry_points
from typing import Any

from pydantic.alias_generators import to_camel

from heddle.api.config import Config, Plugins, PluginSet, ProfileConfig
from heddle.api.schema import explain, suggestion
from heddle.framework import Plugin
from heddle.framework.outside import OutsidePlugin
from heddle.framework.profile import Profile
from heddle.model.wire import Json
from heddle.plugins.registry import DEFAULTS, LEGACY_NAMES

ENTRY_POINT_GROUP = "heddle.plugins"
POINTS = [point for point in Plugins.model_fields if point != "multi_point"]
_BUILT_IN = {default.plugin.name: default.plugin for default in DEFAULTS}
_REQUIRED = {default.plugin.name for default in DEFAULTS if default.required}


def build_profiles(config: Config) -> dict[str, Profile]:
    """Raises ValueError, naming the profile and the fault."""
    profiles = {}
    for each in config.profiles:
        try:
            profiles[each.scheduler_name] = _build(each, config)
        except ValueError as error:
            raise ValueError(f'profile "{each.scheduler_name}": {error}') from error
    if len({profile.queue_sort[0].name for profile in profiles.values()}) > 1:
        raise ValueError("all profiles must have the same queueSort plugin, since they share one queue")
    return profiles


def _build(given: ProfileConfig, config: Config) -> Profile:
    args = {
        each.name: {key: value for key, value in each.args.items() if key not in ("apiVersion", "kind")}
        for each in given.plugin_config
    }
    sets: list[PluginSet] = [getattr(given.plugins, point) for point in Plugins.model_fields]
    for plugin_set in sets:
        _check(plugin_set)
    everywhere = _multi_point(given.plugins.multi_point, args)
    if ignored := [
        each.name for extender in config.extenders for each in extender.managed_resources if each.ignored_by_scheduler
    ]:
        fit = args.setdefault("NodeResourcesFit", {})
        fit["ignoredResources"] = [*fit.get("ignoredResources", ()), *ignored]
    used = [*everywhere, *(ref.name for plugin_set in sets for ref in plugin_set.enabled), *args]
    instances: dict[str, Any] = {name: _create(name, args.get(name, {})) for name in used}

    sample = given.percentage_of_nodes_to_score
    profile = Profile(given.scheduler_name, config.percentage_of_nodes_to_score if sample is None else sample)
    for point in POINTS:
        here: PluginSet = getattr(given.plugins, point)
        for ref in here.enabled:
            # A built-in may do at one point what kube-scheduler's does at two.
            if ref.name not in _BUILT_IN and not (
                hasattr(instances[ref.name], point) or hasattr(instances[ref.name], f"un{point}")
            ):
                raise ValueError(f"plugin {ref.name} does not implement {to_camel(point)}")
        weights = _at_point(here, everywhere)
        setattr(profile, point, [instances[name] for name in weights if hasattr(instances[name], point)])
        if point == "score":
            profile.weights = weights
        if point == "post_filter":
            profile.preempts = "DefaultPreemption" in weights
        if point == "reserve":
            profile.unreserve = [instances[name] for name in weights if hasattr(instances[name], "unreserve")]
    profile.opaque = not instances.keys() <= _BUILT_IN.keys()
    # DefaultBinder takes every pod, so any plugin after it would never be asked.
    profile.bind.sort(key=lambda plugin: plugin.name == "DefaultBinder")
    if len(profile.queue_sort) != 1:
        raise ValueError(f"it needs exactly one queueSort plugin, and has {len(profile.queue_sort)}")
    if len(profile.bind) == 1 and not any(extender.bind_verb for extender in config.extenders):  # Extenders alone
        raise ValueError("it needs a bind plugin, such as DefaultBinder")
    return profile


def _check(plugin_set: PluginSet) -> None:
    enabled = [ref.name for ref in plugin_set.enabled]
    if repeated := [name for name in enabled if enabled.count(name) > 1]:
        raise ValueError(f"plugin {repeated[0]} is enabled twice at one point")
    for ref in plugin_set.disabled:
        if ref.name in _REQUIRED:
            raise ValueError(f"plugin {ref.name} enforces Heddle's resources, and cannot be disabled")
        if ref.name != "*":
            _find(ref.name)


def _without(weights: dict[str, int], plugin_set: PluginSet) -> dict[str, int]:
    off = {ref.name for ref in plugin_set.disabled}
    return {name: weight for name, weight in weights.items() if name in _REQUIRED or not off & {name, "*"}}


def _enabled(plugin_set: PluginSet) -> dict[str, int]:
    return {ref.name: ref.weight or 1 for ref in plugin_set.enabled}


def _multi_point(plugin_set: PluginSet, args: dict[str, Json]) -> dict[str, int]:
    defaults = {default.plugin.name: default.weight for default in DEFAULTS}
    if args.get("NodeResourcesFit", {}).get("scoringStrategy"):
        del defaults["GpuPacking"]  # whoever chose a strategy means it for GPU pods too
    return _without(defaults, plugin_set) | _enabled(plugin_set)


def _at_point(plugin_set: PluginSet, everywhere: dict[str, int]) -> dict[str, int]:
    """Those listed both here and in multiPoint, then the rest of multiPoint, then those listed only here."""
    inherited, enabled = _without(everywhere, plugin_set), _enabled(plugin_set)
    return {name: 1 for name in enabled if name in inherited} | inherited | enabled


def _find(name: str) -> type[Plugin]:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if name in LEGACY_NAMES:
        raise ValueError(f"{name} is a name from the old scheduler Policy: use {LEGACY_NAMES[name]}")
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise ValueError(f'unknown plugin "{name}"{suggestion(name, [*_BUILT_IN, *installed.names])}')
    try:
        plugin = installed[name].load()
    except Exception as error:
        raise ValueError(f"plugin {name} cannot be imported: {error!r}") from error
    if not (isinstance(plugin, type) and issubclass(plugin, Plugin) and plugin.name == name):
        raise ValueError(f"entry point {name} must be a subclass of heddle.framework.Plugin with that name")
    return plugin


def _create(name: str, args: Json) -> Plugin | OutsidePlugin:
    plugin = _find(name)
    try:
        return plugin(args) if name in _BUILT_IN else OutsidePlugin(plugin(args))
    except Exception as error:
        raise ValueError(
            f"plugin {name}: {explain(error) if isinstance(error, ValueError) else repr(error)}"
        ) from error
