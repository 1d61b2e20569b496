"""The rules of docs/promises.md, worked out by brute force from the objects alone. It imports nothing from Heddle."""

import itertools
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

GPU = "nvidia.com/gpu"
EPSILON = 1e-6
FALSE_SIZE = 1000  # which pods claim for a gang that has started with one
LONG_GRACE, MIN_RUNTIME = 600, 200


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def condition(body):
    return next((each for each in body.get("status", {}).get("conditions", ()) if each["type"] == "PodScheduled"), {})


class Pod(NamedTuple):
    name: str
    job: str
    queue: str
    gpus: int
    cpus: int
    priority: int
    minimum: int  # of its gang; 1 for a pod by itself
    is_member: bool
    rule: str  # its policy: "rack", "protected", "young" or none
    only_on: str | None
    endless: bool
    may_evict: bool
    budget: str | None
    created: float
    node: str | None
    bound_at: float
    ends: float  # zero unless it is terminating
    grace: int
    reason: str
    message: str

    @classmethod
    def of(cls, body, default_queue):
        meta, spec, shown = body["metadata"], body["spec"], condition(body)
        labels, asked = meta["labels"], spec["containers"][0]["resources"]["requests"]
        return cls(
            name=meta["name"],
            job=labels["id"],
            queue=labels.get("heddle.dev/queue", default_queue),
            gpus=int(asked.get(GPU, 0)),
            cpus=int(asked.get("cpu", 0)),
            priority=spec.get("priority", 0),
            minimum=int(labels.get("minimum", 1)),
            is_member="minimum" in labels,
            rule=labels.get("job", ""),
            only_on=spec.get("nodeSelector", {}).get("kubernetes.io/hostname"),
            endless=any(each["kind"] == "ReplicaSet" for each in meta.get("ownerReferences", ())),
            may_evict=spec.get("preemptionPolicy") != "Never",
            budget=labels.get("budget"),
            created=moment(meta["creationTimestamp"]),
            node=spec.get("nodeName"),
            bound_at=moment(shown["lastTransitionTime"]) if "nodeName" in spec and shown else 0,
            ends=moment(meta["deletionTimestamp"]) if "deletionTimestamp" in meta else 0,
            grace=spec["terminationGracePeriodSeconds"],
            reason=shown.get("reason") or "",
            message=shown.get("message") or "",
        )


def total(pods):
    return sum(each.gpus for each in pods)


class Picture:
    """The one partition at one moment."""

    def __init__(self, objects, now):
        self.now, kinds = now, defaultdict(dict)
        for (kind, name), body in objects.items():
            kinds[kind][name] = body
        self.spec = kinds["Partition"]["gpu"]["spec"]
        self.reclaim = self.spec["reclaim"]
        drained = {name for each in kinds["NodeAttribute"].values() for name in each["spec"]["nodeNames"]}
        usable = {name: body for name, body in kinds["Node"].items() if name not in drained}
        self.nodes = {name: int(body["status"]["allocatable"][GPU]) for name, body in usable.items()}
        self.racks = {
            name: body["metadata"]["labels"]["topology.heddle.dev/rack"] for name, body in kinds["Node"].items()
        }
        self._divide({name: body["spec"]["partitions"]["gpu"] for name, body in kinds["Queue"].items()})
        live = (
            body for body in kinds["Pod"].values() if body.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        )
        self.pods = [Pod.of(body, min(kinds["Queue"])) for body in live]
        self.waiting = [each for each in self.pods if not each.node]
        self.present = [each for each in self.pods if each.node in self.nodes]
        self.running = [each for each in self.present if not each.ends]
        self.allowed = {
            name: body["status"]["disruptionsAllowed"] for name, body in kinds["PodDisruptionBudget"].items()
        }
        self.succeeded = {name: body.get("status", {}).get("succeeded", 0) for name, body in kinds["Job"].items()}

    def _divide(self, shares):
        """Percentages give way before amounts."""
        capacity = left = sum(self.nodes.values())
        self.guarantee, self.maximum = {}, {}
        for by_amount in (True, False):
            asked = {
                name: share["capacity"][GPU] if by_amount else share["capacity"] * capacity / 100
                for name, share in shares.items()
                if isinstance(share["capacity"], dict) == by_amount
            }
            scale = min(1, left / (sum(asked.values()) or 1))
            self.guarantee |= {name: figure * scale for name, figure in asked.items()}
            left = max(left - sum(asked.values()), 0)
        for name, share in shares.items():
            self.maximum[name] = share.get("maxCapacity", {}).get(GPU, float("inf"))

    def used(self, queue, pods=None):
        return total(each for each in (self.running if pods is None else pods) if each.queue == queue)

    def is_above(self, queue):
        return self.used(queue) > self.guarantee[queue] + EPSILON

    def members(self, job):
        return [each for each in self.pods if each.job == job and each.node and not each.ends]

    def minimum(self, pod):
        return max(pod.minimum - self.succeeded.get(pod.job, 0), 1)

    def next_of(self, pod):
        """The pods that must start together if this one is to: its gang's minimum, or else itself."""
        if not pod.is_member or self.members(pod.job):
            return [pod]
        peers = [each for each in self.waiting if each.job == pod.job]
        return peers[: self.minimum(pod)] if len(peers) >= self.minimum(pod) else None

    def waiting_jobs(self):
        firsts = {each.job: each for each in reversed(self.waiting)}
        return [pods for each in firsts.values() if (pods := self.next_of(each))]

    def fits(self, pods, staying):
        """On the nodes and under the queue's limits, beside the pods that stay. A job's pods are all alike."""
        first = pods[0]
        if self.used(first.queue, staying) + total(pods) > self.maximum[first.queue]:
            return False
        protected = [each for each in staying if each.rule == "protected"]
        over = self.used(first.queue, protected) + total(pods) > self.guarantee[first.queue] + EPSILON
        if first.rule == "protected" and over:
            return False
        free = Counter(self.nodes)
        for each in staying:
            free[each.node] -= each.gpus
        homes = {self.racks.get(each.node) for each in self.members(first.job)} or set(self.racks.values())
        regions = [[name for name in self.nodes if self.racks[name] == rack] for rack in homes]
        return any(
            sum(max(free[name], 0) // first.gpus for name in region if first.only_on in (None, name)) >= len(pods)
            for region in (regions if first.rule == "rack" else [self.nodes])
        )

    def is_guaranteed(self, pods):
        queue = pods[0].queue
        return self.used(queue) + total(pods) <= self.guarantee[queue] + EPSILON

    def victim_sets(self, pods):
        """Every lawful choice of victims for these pods, as a list of the groups that go together."""
        first, by_job = pods[0], defaultdict(list)
        reclaims = self.reclaim and self.is_guaranteed(pods)
        for each in self.running if first.may_evict else ():
            by_priority = each.queue == first.queue and each.priority < first.priority
            by_guarantee = reclaims and each.queue != first.queue and self.is_above(each.queue)
            if each.job != first.job and each.gpus and (by_priority or by_guarantee):
                by_job[each.job if each.is_member else (each.job, each.node)].append(each)
        for choice in itertools.product(*map(self._ways_to_shrink, by_job.values())):
            groups = [group for way in choice for group in way]
            if self.is_lawful(groups, first.queue):
                yield groups

    def _ways_to_shrink(self, pods):
        first = pods[0]
        if not first.is_member:
            return [[[each] for each in pods[:count]] for count in range(len(pods) + 1)]
        members = self.members(first.job)
        surplus = max(len(members) - max(each.minimum for each in members), 0)
        fewer = (chosen for count in range(surplus + 1) for chosen in itertools.combinations(pods, count))
        return [*([[each] for each in chosen] for chosen in fewer), [members]]

    def is_lawful(self, groups, preemptors_queue):
        """Each victim's queue is still above its guarantee once the earlier victims are gone, in some order."""
        for queue in {group[0].queue for group in groups} - {preemptors_queue}:
            sizes = [
                total(each for each in group if each.node in self.nodes) for group in groups if group[0].queue == queue
            ]
            if self.used(queue) - sum(sizes) + max(sizes) <= self.guarantee[queue] + EPSILON:
                return False
        return True

    def obstacles(self, victims):
        """The words by which a message would name each."""
        found = set()
        for budget, count in Counter(each.budget for each in victims if each.budget in self.allowed).items():
            if count > self.allowed[budget]:
                found.add("PodDisruptionBudget")
        if any(each.rule == "protected" for each in victims):
            found.add("not preemptible")
        if any(each.rule == "young" and self.now < each.bound_at + MIN_RUNTIME for each in victims):
            found.add("minRuntime")
        return found

    def ways_in(self, pods):
        """For each choice of victims that lets the pods start, those victims."""
        lingering = [each for each in self.present if each.ends]
        for groups in self.victim_sets(pods):
            victims = [each for group in groups for each in group]
            if self.fits(pods, [each for each in self.running if each not in victims] + lingering):
                yield victims
