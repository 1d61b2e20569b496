"""What applying some files would do. The result is plain data, which is also what `-o json` prints."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from heddle.api import kinds
from heddle.api.config import EvictionConfig
from heddle.api.manifests import Document
from heddle.engine.engine import Engine
from heddle.engine.queue_status import figures
from heddle.engine.sources import all_sources
from heddle.engine.status import not_ready
from heddle.explain import workloads
from heddle.explain.replacements import unreplaceable
from heddle.explain.simulation import Happened, Simulation
from heddle.explain.snapshot import Snapshot
from heddle.explain.trial import foreign_task
from heddle.explain.validation import Validation
from heddle.framework.diagnosis import Diagnosis
from heddle.model import names, quantity, resources
from heddle.model.errors import PlainError
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.resources import resource_of
from heddle.model.taints import tolerated
from heddle.model.wire import Json
from heddle.policy.identity import implied_app

_GUARDS = ("WouldShutOutDaemonSet", "BlastRadiusExceeded")
_CLUSTER_SCOPED = (
    "Namespace",
    "Node",
    "PersistentVolume",
    "StorageClass",
    "CSIDriver",
    "CSINode",
    "DeviceClass",
    "ResourceSlice",
)


class Plan:
    def __init__(self, engine: Engine, snapshot: Snapshot, files: Validation, namespace: str, now: float) -> None:
        self._engine, self._snapshot, self._files, self._namespace, self._now = engine, snapshot, files, namespace, now

    def make(self, *, prune: bool) -> Json:
        engine, cluster = self._engine, self._engine.cluster
        nodes, shares, stuck = dict(engine.nodes), self._shares(), unreplaceable(engine, self._now)
        # The plan names misplaced pods at once, and says how long they would have.
        settle = cluster.config.eviction.settle_seconds
        cluster.config = cluster.config.model_copy(
            update={"eviction": EvictionConfig.model_validate({"settleSeconds": 0})}
        )

        changes = [change for kind in kinds.KINDS for change in self._declare(kind, prune)]
        self._add_others()
        simulation = Simulation(engine, self._now)
        happened = simulation.run()
        started = [{"pod": str(pod), "node": pod.node} for pod in happened.started.values()]
        lost = {
            uid: why
            for uid, why in unreplaceable(engine, simulation.now).items()
            if uid not in stuck and uid not in happened.evicted
        }
        lost_pods = [
            {"pod": str(engine.pods[uid]), "node": engine.pods[uid].node, "why": why} for uid, why in lost.items()
        ]
        fits = [
            self._try(document, simulation)
            for document in self._files.others
            if workloads.WORKLOADS.get(document.kind) == document.body["apiVersion"]
        ]
        problems = not_ready(engine, as_stored=False)
        return {
            "resources": changes,
            "nodes": [
                change
                for name in sorted(nodes.keys() & engine.nodes.keys())
                if (change := _node_change(nodes[name], engine.nodes[name]))
            ],
            "evictions": list(self._evictions(happened, settle)),
            "starts": started,
            "noReplacement": lost_pods,
            "shares": list(_share_changes(shares, self._shares())),
            "shutOut": self._shut_out(nodes),
            "heldBack": [each for each in problems if each["reason"] in _GUARDS],
            "notReady": [each for each in problems if each["reason"] not in _GUARDS],
            "workloads": fits,
        }

    def _declare(self, kind: kinds.Kind, prune: bool) -> Iterator[Json]:
        stored = {body["metadata"]["name"]: body for body in self._snapshot.bodies(kind.resource)}
        given = {
            name: {"metadata": {"name": name}, "spec": each.body["spec"]}
            for name, each in self._files.documents[kind].items()
        }
        self._engine.declare(kind, list((given if prune else stored | given).values()))
        for name in sorted(given.keys() | stored.keys() if prune else given):
            before, after = (_fields(kind, each.get(name)) for each in (stored, given))
            if before != after:
                action = "create" if before is None else "delete" if after is None else "update"
                changed = sorted(
                    key for key in (before or {}) if after is not None and before and before[key] != after.get(key)
                )
                yield {"action": action, "kind": kind.name, "name": name, "fields": changed}

    def _add_others(self) -> None:
        """Namespaces, DaemonSets, claims and the like bear on the answer too."""
        feeds = {
            resource: source
            for source in all_sources(self._engine)
            for resource in source.optional or [source.resource]
        }
        for document in self._files.others:
            if document.kind not in workloads.WORKLOADS and (source := feeds.get(resource_of(document.body))):
                with _blaming(document):
                    body = workloads.owner_of(document, self._namespace)
                    if document.kind in _CLUSTER_SCOPED:
                        del body["metadata"]["namespace"]
                    if document.kind == "Namespace":
                        body["metadata"]["labels"] = body["metadata"].get("labels", {}) | {
                            "kubernetes.io/metadata.name": document.name
                        }
                    record = source.decode(msgspec.json.encode(body))
                    # A claim or a node that exists has state of its own, which its file lacks.
                    if record.key not in source.keys or document.kind in (
                        "Namespace",
                        "DaemonSet",
                        "PodGroup",
                        "Service",
                    ):
                        source.put(record)

    def _try(self, document: Document, simulation: Simulation) -> Json:
        engine = self._engine
        with _blaming(document):
            owner = workloads.owner_of(document, self._namespace)
            namespace = owner["metadata"]["namespace"]
            classes = [
                each.body for each in self._files.others if each.kind == "PriorityClass"
            ] + self._snapshot.bodies(resources.PRIORITY_CLASSES)
            pods = workloads.pods_of(engine, owner, classes, self._now)
            if source := next(
                (each for each in all_sources(engine) if each.resource == resource_of(owner) != resources.PODS), None
            ):
                source.put(source.decode(msgspec.json.encode(owner)))
        for old in [pod for pod in engine.pods.values() if pod.namespace == namespace and _belongs(pod, document)]:
            engine.drop_pod(old.uid)  # the new pods take the place of those that it has now
        reasons = Counter[str]()
        for pod in pods:
            engine.put_pod(pod)
            if not pod.node and pod.spec.scheduler_name not in engine.scheduler.profiles:
                reasons.update(self._place_foreign(pod, simulation))
        simulation.run()
        waiting = (engine.scheduler.backlog.tasks.get(pod.uid) for pod in pods)
        reasons.update(task.shown.message for task in waiting if task and task.shown)
        nodes = Counter(found.node for pod in pods if (found := engine.pods.get(pod.uid)) and found.node)
        return {
            "workload": f"{document.kind} {namespace}/{document.name}",
            "pods": len(pods),
            "fit": nodes.total(),
            "nodes": dict(sorted(nodes.items())),
            "scheduler": pods[0].spec.scheduler_name if pods else "",
            "why": reasons.most_common(1)[0][0] if reasons else "",
        }

    def _place_foreign(self, pod: Pod, simulation: Simulation) -> list[str]:
        placer, task = self._engine.scheduler.placer, foreign_task(self._engine.scheduler, pod)
        cycle = placer.imagine(task, simulation.now)
        if isinstance(feasible := placer.feasible(task, cycle), Diagnosis):
            return [feasible.message]
        simulation.bind(pod, self._engine.cluster.nodes.names[placer.best(task, cycle, feasible)], None)
        return []

    def _evictions(self, happened: Happened, settle: float) -> Iterator[Json]:
        for pod, seconds, reason, why in sorted(happened.evicted.values(), key=lambda each: (each[1], str(each[0]))):
            after = settle if reason == "PlacementViolated" else seconds
            yield {"pod": str(pod), "node": pod.node, "afterSeconds": round(after), "reason": reason, "why": why}

    def _shares(self) -> dict[tuple[str, str], Json]:
        shares: dict[tuple[str, str], Json] = {}
        for queue in self._engine.cluster.usage.tree.nodes if self._engine.catalog.queues.valid else ():
            for partition, by_kind in figures(self._engine, queue).items():
                if shown := {kind: headline(by_kind[kind]) for kind in ("guaranteed", "maximum") if kind in by_kind}:
                    shares[queue, partition] = {str(kind): text for kind, text in shown.items()}
        return shares

    def _shut_out(self, before: dict[str, Node]) -> list[Json]:
        engine, nodes = self._engine, dict[tuple[str, str], list[str]]()
        for name, node in engine.nodes.items():
            new = [taint for taint in node.taints if taint.hard and name in before and taint not in before[name].taints]
            for pod in engine.cluster.pods_on(name) if new else ():
                owner = engine.cluster.stores.daemon_sets.get(pod.daemon_set or "")
                for taint in new if owner else ():
                    if owner and not tolerated(taint, pod.spec.tolerations + owner.spec.template.spec.tolerations):
                        nodes.setdefault((owner.key, str(taint)), []).append(name)
        return [
            {"daemonSet": key, "taint": taint, "nodes": sorted(listed)}
            for (key, taint), listed in sorted(nodes.items())
        ]


def headline(amounts: Mapping[str, float]) -> str:
    """GPUs where there are any, and otherwise the first of the rest."""
    shown = [name for name in amounts if name in names.GPUS] or [name for name in ("cpu", *amounts) if name in amounts][
        :1
    ]
    return ", ".join(f"{quantity.brief(name, amounts[name])} {name}" for name in shown)


def _fields(kind: kinds.Kind, body: Json | None) -> Json | None:
    try:
        return None if body is None else kind.spec.model_validate(body["spec"]).model_dump(by_alias=True)
    except ValueError:
        return {}


def _belongs(pod: Pod, document: Document) -> bool:
    if document.kind == "Pod":
        return pod.name == document.name
    return bool(
        pod.owner
        and pod.owner.kind == document.kind.replace("Deployment", "ReplicaSet")
        and document.name in (implied_app(pod), pod.owner.name)
    )


@contextlib.contextmanager
def _blaming(document: Document) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise PlainError(f"{document.where()}: {document.kind}/{document.name} cannot be read: {cause}") from None


def _node_change(before: Node, after: Node) -> Json | None:
    labels = {
        key: {"from": before.labels.get(key), "to": after.labels.get(key)}
        for key, _ in sorted(before.labels.items() ^ after.labels.items())
    }
    old, new = ({str(taint) for taint in node.taints} for node in (before, after))
    if not labels and old == new:
        return None
    partition = {"from": before.partition, "to": after.partition}
    return {
        "node": after.name,
        "partition": partition,
        "labels": labels,
        "taintsAdded": sorted(new - old),
        "taintsRemoved": sorted(old - new),
    }


def _share_changes(before: dict[tuple[str, str], Json], after: dict[tuple[str, str], Json]) -> Iterator[Json]:
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield {"queue": key[0], "partition": key[1], "before": before.get(key), "after": after.get(key)}
