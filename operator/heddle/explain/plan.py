"""What applying some files would do. The result is plain data, which is also what `-o json` prints."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping

import msgspec

from heddle.api import kinds
from heddle.api.config import Config
from heddle.api.manifests import Document
from heddle.engine.queue_status import figures
from heddle.engine.sources import Source
from heddle.engine.status import not_ready
from heddle.explain import workloads
from heddle.explain.forecast import Forecast
from heddle.explain.replacements import borrowers, unreplaceable, without_room
from heddle.explain.snapshot import Snapshot, simulate
from heddle.explain.validation import Validation
from heddle.model import names, quantity, resources
from heddle.model.errors import PlainError
from heddle.model.node import Node
from heddle.model.pod import Pod
from heddle.model.resources import resource_of
from heddle.model.taints import tolerated
from heddle.model.wire import Json
from heddle.policy.identity import implied_app
from heddle.simulator.api_server import Key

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
    """Applies the files to a simulated copy of the cluster, and compares before with after."""

    def __init__(self, snapshot: Snapshot, config: Config, files: Validation, namespace: str, now: float) -> None:
        self._snapshot, self._files, self._namespace = snapshot, files, namespace
        # The plan names misplaced pods at once, and says how long they would have.
        self._settle_seconds = config.eviction.settle_seconds
        impatient = config.model_copy(update={"eviction": config.eviction.model_copy(update={"settle_seconds": 0})})
        self._simulator = simulate(snapshot, impatient, now)
        self._api, self._engine = self._simulator.api, self._simulator.engine
        self._sources = self._engine.sources()
        self._forecast = Forecast(self._simulator)

    def make(self, *, prune: bool) -> Json:
        engine, forecast, clock = self._engine, self._forecast, self._simulator.clock
        nodes, shares, stuck = dict(engine.nodes), self._shares(), unreplaceable(engine, clock.now)
        borrowing = borrowers(engine)
        changes = [change for kind in kinds.KINDS for change in self._declare(kind, prune)]
        self._add_others()
        forecast.run()
        started = [{"pod": str(pod), "node": node} for pod, node in forecast.started.values()]
        lost_pods = [
            {"pod": str(engine.pods[uid]), "node": engine.pods[uid].node, "why": why}
            for uid, why in unreplaceable(engine, clock.now).items()
            if uid not in stuck and uid not in forecast.evicted
        ]
        removed = {
            uid: each.pod for uid, each in forecast.evicted.items() if each.reason in ("Drained", "TaintEviction")
        }
        lost_pods += [
            {"pod": str(removed[uid]), "node": removed[uid].node, "why": why}
            for uid, why in without_room(engine, list(removed.values()), clock.now).items()
        ]
        exposed = [
            {"pod": str(engine.pods[uid]), "node": engine.pods[uid].node, "partition": partition}
            for uid, partition in borrowers(engine).items()
            if uid not in borrowing and uid not in forecast.started
        ]
        fits = [
            self._try(document)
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
            "evictions": list(self._evictions()),
            "starts": started,
            "noReplacement": lost_pods,
            "newBorrowers": exposed,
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
        for body in given.values():
            self._api.apply(body, kind.resource)
        for name in stored.keys() - given.keys() if prune else ():
            self._api.delete(Key(kind.resource, name))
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
        for document in self._files.others:
            if document.kind in workloads.WORKLOADS or not self._source_of(document.body):
                continue
            with _blaming(document):
                body = workloads.owner_of(document, self._namespace)
                if document.kind in _CLUSTER_SCOPED:
                    del body["metadata"]["namespace"]
                if document.kind == "Namespace":
                    own_name = {"kubernetes.io/metadata.name": document.name}
                    body["metadata"]["labels"] = body["metadata"].get("labels", {}) | own_name
                # A claim or a node that exists has state of its own, which its file lacks.
                self._apply(body, replacing=document.kind in ("Namespace", "DaemonSet", "PodGroup", "Service"))

    def _source_of(self, body: Json) -> Source | None:
        resource = resource_of(body)
        return next((source for source in self._sources if resource in source.resources), None)

    def _apply(self, body: Json, *, replacing: bool) -> None:
        """Raises for a body that cannot be read, which the engine would only log."""
        source = self._source_of(body)
        assert source is not None
        source.decode(msgspec.json.encode(body))
        if replacing or self._api.get(Key.of(body, source.resource)) is None:
            self._api.apply(body, source.resource)

    def _try(self, document: Document) -> Json:
        engine, api = self._engine, self._api
        with _blaming(document):
            owner = workloads.owner_of(document, self._namespace)
            namespace = owner["metadata"]["namespace"]
            classes = [each.body for each in self._files.others if each.kind == "PriorityClass"]
            bodies = workloads.pods_of(engine, owner, classes + self._snapshot.bodies(resources.PRIORITY_CLASSES))
            if document.kind != "Pod":
                self._apply(owner, replacing=True)
        for old in [pod for pod in engine.pods.values() if pod.namespace == namespace and _belongs(pod, document)]:
            api.delete(Key(resources.PODS, old.name, namespace))  # the new pods take the place of those it has now
        uids = [api.apply(self._with_free_name(body), resources.PODS)["metadata"]["uid"] for body in bodies]
        scheduler_name = engine.pods[uids[0]].spec.scheduler_name if uids else ""
        reasons = Counter[str]()
        if scheduler_name not in engine.scheduler.profiles:
            self._simulator.settle()
            waiting = [engine.pods[uid] for uid in uids if not engine.pods[uid].node]
            reasons.update(filter(None, map(self._forecast.place_foreign, waiting)))
        self._forecast.run()
        reasons.update(diagnosis.message for uid in uids if (diagnosis := engine.scheduler.queue.diagnosis_of(uid)))
        started = self._forecast.started
        places = (started[uid].node if uid in started else engine.pods[uid].node for uid in uids if uid in engine.pods)
        nodes = Counter(filter(None, places))
        return {
            "workload": f"{document.kind} {namespace}/{document.name}",
            "pods": len(uids),
            "fit": nodes.total(),
            "nodes": dict(sorted(nodes.items())),
            "scheduler": scheduler_name,
            "why": reasons.most_common(1)[0][0] if reasons else "",
        }

    def _with_free_name(self, pod: Json) -> Json:
        """A controller would not give its pod the name of another."""
        while self._api.get(Key.of(pod, resources.PODS)):
            pod = pod | {"metadata": pod["metadata"] | {"name": f"{pod['metadata']['name']}-new"}}
        return pod

    def _evictions(self) -> Iterator[Json]:
        endings = sorted(self._forecast.evicted.values(), key=lambda each: (each.after_seconds, str(each.pod)))
        for pod, seconds, reason, why in endings:
            after = self._settle_seconds if reason == "PlacementViolated" else seconds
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
    """GPUs where there are any, or else CPU, or else the first of the rest."""
    gpus = [name for name in amounts if name in names.GPUS]
    others = [name for name in ("cpu", *amounts) if name in amounts]
    return ", ".join(f"{quantity.brief(name, amounts[name])} {name}" for name in gpus or others[:1])


def _fields(kind: kinds.Kind, body: Json | None) -> Json | None:
    try:
        return (
            None if body is None else kind.spec.model_validate(body["spec"]).model_dump(by_alias=True, warnings=False)
        )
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
