"""Tries waiting pods within a dry run, as the operator would try them."""

from collections.abc import Iterable

from msgspec.structs import replace

from heddle.framework.diagnosis import Diagnosis, unschedulable
from heddle.framework.profile import PluginError
from heddle.framework.reasons import FAILED
from heddle.model.pod import Pod
from heddle.policy.constraints import Gathered
from heddle.policy.settings import ANYWHERE
from heddle.scheduler.dryrun import DryRun
from heddle.scheduler.queue.pods import QueuedPod, in_groups
from heddle.scheduler.scheduler import Scheduler


def attempt(scheduler: Scheduler, dry_run: DryRun, pods: Iterable[Pod]) -> dict[str, Diagnosis]:
    """By uid, why each of the pods that are not assumed would wait."""
    diagnoses: dict[str, Diagnosis] = {}
    for group in in_groups(map(scheduler.queued_pod, pods)):
        try:
            failures = scheduler.new_attempt(dry_run.runner, group).run().result.failures
            if any(each.diagnosis.retry_after == 0 for each in failures):  # only holds stood in their way
                left = [queued for each in failures for queued in each.pods]
                failures = scheduler.new_attempt(dry_run.runner, left).run().result.failures
        except PluginError as error:
            diagnoses |= {queued.pod.uid: unschedulable(FAILED.of(str(error))) for queued in group}
        else:
            diagnoses |= {queued.pod.uid: each.diagnosis for each in failures for queued in each.pods}
    return diagnoses


def restore_holds(scheduler: Scheduler, dry_run: DryRun, but_for: set[str]) -> None:
    """Holds live in the operator's memory. Trying the pods whose status shows one brings them about again."""
    others = [queued for uid, queued in scheduler.queue.pods.items() if uid not in but_for]
    nominated = [each.pod for each in others if each.pod.nominated]
    reserving = [each.pod for each in others if each.shows_reservation and not each.pod.nominated]
    attempt(scheduler, dry_run, nominated + reserving)


def as_foreign(scheduler: Scheduler, pod: Pod) -> QueuedPod:
    """A pod as kube-scheduler would see it: bound by Kubernetes' own rules alone."""
    queued = scheduler.queued_pod(pod)
    queued.decision = replace(queued.decision, partition=ANYWHERE, queue="", gang="")
    queued.settings = replace(
        queued.settings,
        partition=ANYWHERE,
        lenders=frozenset(),
        granted=(),
        constraints=Gathered(),
        gang=None,
        decision=queued.decision,
    )
    return queued
