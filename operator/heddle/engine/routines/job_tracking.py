"""Keeps an eviction from counting as a failure of the pod's Job.

The Job controller counts a pod against `backoffLimit`, and delays its replacement, only while the pod has the
controller's finalizer. It takes that off itself when it deletes a pod, as for a suspended Job. Heddle does the same
just before an eviction, so the Job is never written to. An annotation says so, and lets any later leader put the
finalizer back on a pod that was not evicted after all.
"""

from collections.abc import Callable

import msgspec

from heddle.engine.routines.runner import Routine
from heddle.model import names
from heddle.model.effects import Get, Lane, Patch, Request
from heddle.model.errors import ApiError
from heddle.model.pod import Pod
from heddle.model.resources import PODS
from heddle.model.wire import Json

_TRIES = 3


class _Meta(msgspec.Struct, rename="camel"):
    uid: str
    resource_version: str
    finalizers: list[str] = []
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _Status(msgspec.Struct):
    phase: str = ""


class _Tracked(msgspec.Struct):
    metadata: _Meta
    status: _Status = msgspec.field(default_factory=_Status)


def untrack(pod: Pod) -> Routine[None]:
    def change(meta: _Meta) -> Json | None:
        if names.JOB_TRACKING not in meta.finalizers:
            return None
        others = [each for each in meta.finalizers if each != names.JOB_TRACKING]
        return {"finalizers": others, "annotations": {names.UNTRACKED: "true"}}

    return _edit(pod, change, lambda: True)


def retrack(pod: Pod, wanted: Callable[[], bool]) -> Routine[None]:
    def change(meta: _Meta) -> Json | None:
        if names.UNTRACKED not in meta.annotations:
            return None
        finalizers = list(dict.fromkeys([*meta.finalizers, names.JOB_TRACKING]))
        return {"finalizers": finalizers, "annotations": {names.UNTRACKED: None}}

    return _edit(pod, change, wanted)


def _edit(pod: Pod, change: Callable[[_Meta], Json | None], wanted: Callable[[], bool]) -> Routine[None]:
    """The patch names the version that was read, so the outcome of a pod that has just ended is never lost."""
    if not (pod.owner and pod.owner.kind == "Job"):
        return
    path = PODS.path(pod.name, pod.namespace)
    for tries in range(1, _TRIES + 1):
        try:
            found = msgspec.json.decode((yield Request(Get(path), Lane.EVICTIONS)), type=_Tracked)
            meta = found.metadata
            is_over = meta.uid != pod.uid or meta.deletion_timestamp or found.status.phase in ("Succeeded", "Failed")
            if not is_over and (metadata := change(meta)):
                body = {"metadata": metadata | {"resourceVersion": meta.resource_version}}
                yield Request(Patch(path, body), Lane.EVICTIONS, wanted)
            return
        except ApiError as error:
            if error.status == 404:
                return
            if error.status != 409 or tries == _TRIES:
                raise
