"""The cluster of the random simulation, and the jobs that arrive in it."""

from heddle.sandbox.nodes import gpu_class, gpu_slice
from tests.builders import (
    HOST,
    PARTITION,
    QUEUE,
    RACK,
    apart,
    at_least,
    budget,
    claim,
    claim_template,
    devices,
    from_template,
    job_of,
    mounts,
    node,
    partition,
    pod,
    policy,
    queue,
    spread,
    storage_class,
)

NODES, NODES_PER_RACK, GPUS = 14, 4, 8
WITH_DEVICES = ("d0", "d1")
LEAVES = ("x", "y", "z", "w")
GANG, GANG_SIZE, APP = "heddle.dev/gang", "heddle.dev/gang-size", "heddle.dev/app"
CONFIG = {
    "gangs": {"completeSeconds": 20, "holdSeconds": 240},
    "eviction": {"settleSeconds": 20, "victimTimeoutSeconds": 10},
}


def gpu_node(number):
    labels = {"pool": "gpu" if number % 7 else "none", RACK: f"r{number // NODES_PER_RACK}"}
    return node(f"n{number}", labels | ({"disk": "ssd"} if number % 2 else {}), gpus=GPUS, cpu=64)


def device_slice(name, rng):
    offered = gpu_slice(name, 4)
    for device in offered["spec"]["devices"]:
        device["capacity"]["memory"]["value"] = rng.choice(["40Gi", "80Gi"])
    return offered


def cluster(rng):
    return [
        *map(gpu_node, range(NODES)),
        *(node(name, {"pool": "gpu", RACK: "devices"}, cpu=64) for name in WITH_DEVICES),
        *(device_slice(name, rng) for name in WITH_DEVICES),
        gpu_class(),
        claim_template("any", devices(2)),
        claim_template("large", devices(1, at_least("60Gi"))),
        storage_class("disks"),
        partition("gpu", exclusive=False, reclaim=rng.random() < 0.85),
        queue("eng", gpu=(50, 80)),
        queue("x", parent="eng", gpu=60, ordering="Fair"),
        queue("y", parent="eng", gpu=(40, 50)),
        queue("z", gpu=(40, 60)),
        queue("w", gpu=10),
        policy("rack", gang={"within": "RACK"}),
        policy("near", gang={"preferWithin": "RACK"}),
        policy("few", maxPer={"node": 2}),
        policy("batch", handler="Processor"),
        policy("ssd", placement="disk=ssd", duringExecution="Evict"),
        budget("shared", 1, guarded="shared"),
    ]


def edit(rng):
    return rng.choice(
        [
            policy("few", maxPer={"node": rng.randint(1, 3)}, duringExecution=rng.choice(["Evict", "Ignore"])),
            policy("batch", handler=rng.choice(["Processor", "Scheduler"])),
            policy(
                "rack",
                gang={"within": "RACK"},
                placement=rng.choice(["disk=ssd", "disk!=hdd"]),
                duringExecution="Evict",
            ),
            queue("w", gpu=10, ordering=rng.choice(["Fair", "FIFO"]), maxRunningApps=rng.choice([3, 100])),
            queue("z", gpu=(rng.choice([20, 40]), 60), namespaceLimit=rng.choice([80, 100])),
            queue("y", parent="eng", gpu=(40, rng.choice([50, 100])), stopped=rng.random() < 0.3),
            partition("gpu", exclusive=False, reclaim=rng.random() < 0.85),
            device_slice(rng.choice(WITH_DEVICES), rng),
        ]
    )


class Arrival:
    """The objects of one random job. Its pods all have the label id=NAME."""

    def __init__(self, name, rng):
        self._name, self._rng = name, rng
        self._labels = {"id": name, QUEUE: rng.choice(LEAVES) if rng.random() < 0.97 else "eng"}
        if rng.random() < 0.85:
            self._labels[PARTITION] = "gpu"
        self._fields = {
            "priority": rng.choice([0, 0, 0, 5, 9]),
            "terminationGracePeriodSeconds": rng.choice([1, 5, 20]),
        }
        if rng.random() < 0.05:
            self._fields["preemptionPolicy"] = "Never"

    def objects(self):
        kinds = {self._single: 8, self._replicas: 3, self._gang: 4, self._unlike_gang: 2, self._with_devices: 2}
        return self._rng.choices(list(kinds), list(kinds.values()))[0]()

    def _size(self):
        gpus = self._rng.choice([0, 1, 1, 1, 2, 2, 4, 8])
        return {"gpus": gpus, "cpu": self._rng.choice([1, 1, 4 * gpus + 1, 40])}

    def _job(self, count, labels=None, suffix="", **fields):
        template = pod("", self._labels | (labels or {}), **self._fields | fields)
        return job_of(self._name + suffix, template, parallelism=count, completions=count, backoffLimit=10**6)

    def _single(self):
        rng, name = self._rng, self._name
        labels = rng.choice([{}, {}, {}, {"guarded": "shared"}, {"job": "ssd"}])
        if rng.random() < 0.1:
            return [claim(name, "disks"), self._job(1, labels, volumes=mounts(name), **self._size())]
        if rng.random() < 0.3:
            return [pod(name, self._labels | labels, **self._fields, **self._size())]
        return [self._job(1, labels, **self._size())]

    def _replicas(self):
        rng, own = self._rng, {"id": self._name}
        rule = rng.choice(
            [
                {},
                {"affinity": apart(HOST, **own)},
                {"topologySpreadConstraints": [spread(RACK, own)]},
                {"activeDeadlineSeconds": rng.choice([60, 6000])},
            ]
        )
        return [self._job(rng.randint(2, 6), {"job": rng.choice(["few", "batch", "none"])}, **self._size(), **rule)]

    def _gang_labels(self, size):
        return {GANG: self._name, GANG_SIZE: str(size), "job": self._rng.choice(["rack", "near", "few", "none"])}

    def _gang(self):
        size = self._rng.randint(2, 5)
        surplus = self._rng.choice([0, 0, 0, 2])
        guard = [budget(self._name, self._rng.choice([1, size]), id=self._name)] if self._rng.random() < 0.15 else []
        return [*guard, self._job(size + surplus, self._gang_labels(size), **self._size())]

    def _unlike_gang(self):
        rng, workers = self._rng, self._rng.randint(1, 3)
        labels = self._gang_labels(workers + 1)
        placement = rng.choice(["NOTIN,NODE,worker", "IN,RACK,worker", ""])
        leader = {"heddle.dev/tags": "ps"} | ({"heddle.dev/placement": placement} if placement else {})
        return [
            self._job(1, labels, "-ps", annotations=leader, **self._size(), priority=rng.choice([0, 5, 9])),
            self._job(workers, labels, "-worker", annotations={"heddle.dev/tags": "worker"}, **self._size()),
        ]

    def _with_devices(self):
        count = self._rng.choice([1, 1, 2, 3])
        labels = {GANG: self._name, GANG_SIZE: str(count)} if count > 1 else {}
        return [self._job(count, labels, resourceClaims=from_template(self._rng.choice(["any", "large"])))]
