"""The Job controller."""

from dataclasses import dataclass, field
from functools import partial

from heddle.model import names
from heddle.model.resources import JOBS, PODS
from heddle.model.wire import Json, timestamp
from heddle.simulator.api_server import ApiServer, Key, WatchEvent, has_ended
from heddle.simulator.clock import Clock

_DEFAULT_BACKOFF_LIMIT = 6


def pod_of(owner: Json, kind: str, name: str) -> Json:
    """As the owner's controller makes it from its template."""
    template, above = owner["spec"]["template"], owner["metadata"]
    reference = {"kind": kind, "name": above["name"], "uid": above.get("uid", ""), "controller": True}
    metadata = template.get("metadata", {}) | {
        "name": name,
        "namespace": above["namespace"],
        "ownerReferences": [reference],
    }
    if kind == "Job":
        labels = {"job-name": above["name"], "batch.kubernetes.io/job-name": above["name"]}
        metadata["labels"] = metadata.get("labels", {}) | labels
        metadata["finalizers"] = [names.JOB_TRACKING]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def pods_wanted(spec: Json, succeeded: int = 0) -> int:
    """How many pods a Job has at once."""
    parallelism: int = spec.get("parallelism", 1)
    if spec.get("suspend") or (succeeded and "completions" not in spec):
        return 0
    return min(parallelism, spec.get("completions", parallelism) - succeeded)


@dataclass
class _Tally:
    active: dict[Key, None] = field(default_factory=dict)
    created: int = 0
    succeeded: int = 0
    failed: int = 0


class JobController:
    """A pod that fails or starts to terminate is replaced at once. It counts only if it has the finalizer."""

    def __init__(self, api: ApiServer, clock: Clock) -> None:
        self._api, self._clock = api, clock
        self._tallies: dict[Key, _Tally] = {}
        self._job_of: dict[Key, Key] = {}  # for each active pod
        self._due: set[Key] = set()
        api.watch(JOBS, lambda event: self._sync_soon(event.key))
        api.watch(PODS, self._heard_of_pod)

    def _heard_of_pod(self, event: WatchEvent) -> None:
        over = event.deleted or has_ended(event.body) or "deletionTimestamp" in event.body["metadata"]
        if not (over and (job := self._job_of.pop(event.key, None))):
            return
        tally = self._tallies[job]
        del tally.active[event.key]
        if names.JOB_TRACKING in event.body["metadata"].get("finalizers", ()):
            has_succeeded = event.body.get("status", {}).get("phase") == "Succeeded"
            tally.succeeded += has_succeeded
            tally.failed += not has_succeeded
        self._sync_soon(job)

    def _sync_soon(self, key: Key) -> None:
        if key not in self._due:
            self._due.add(key)
            self._clock.after(0, partial(self._sync, key))

    def _sync(self, key: Key) -> None:
        self._due.remove(key)
        job, tally = self._api.get(key), self._tallies.setdefault(key, _Tally())
        if job is None:
            self._stop(self._tallies.pop(key))
            return
        spec = job["spec"]
        has_failed = tally.failed > spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT)
        if has_failed or spec.get("suspend"):
            self._stop(tally)
        else:
            for _ in range(pods_wanted(spec, tally.succeeded) - len(tally.active)):
                pod = pod_of(job, "Job", f"{key.name}-{tally.created}")
                tally.created += 1
                tally.active[Key.of(pod)], self._job_of[Key.of(pod)] = None, key
                self._api.apply(pod)
        status: Json = {"active": len(tally.active), "succeeded": tally.succeeded, "failed": tally.failed}
        if has_failed or not (tally.active or spec.get("suspend")):
            status["conditions"] = [{"type": "Failed" if has_failed else "Complete", "status": "True"}]
            if not has_failed:
                status["completionTime"] = job.get("status", {}).get("completionTime") or timestamp(self._clock.now)
        if status != job.get("status"):
            self._api.apply(job | {"status": status}, JOBS)

    def _stop(self, tally: _Tally) -> None:
        """These pods count as neither failed nor succeeded."""
        pods, tally.active = tally.active, {}
        for pod in pods:
            del self._job_of[pod]
            self._api.terminate(pod)
