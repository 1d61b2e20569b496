"""Asks the real kube-scheduler what it makes of a pod, without letting it change the cluster.

An extender notes the nodes that passed the filters, and refuses the binding. The verbose log gives the scores.
"""

import contextlib
import re
import time
from typing import NamedTuple

from heddle.sandbox.control_plane import ControlPlane
from tests.builders import GPU, namespace, path_of
from tests.differential.generate import NAMESPACES
from tests.e2e.harness import Cluster, condition
from tests.extender import extender, node_names

_WEIGHTS = [{"name": "cpu", "weight": 2}, {"name": "memory", "weight": 1}, {"name": GPU, "weight": 5}]
_SHAPE = [{"utilization": 10, "score": 2}, {"utilization": 60, "score": 10}, {"utilization": 90, "score": 0}]
_ARGS = {
    "stock": {},
    "most": {
        "NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHTS}},
        "NodeResourcesBalancedAllocation": {"resources": [{"name": each["name"], "weight": 1} for each in _WEIGHTS]},
        "InterPodAffinity": {"hardPodAffinityWeight": 40},
    },
    "ratio": {
        "NodeResourcesFit": {
            "ignoredResourceGroups": ["nvidia.com"],
            "scoringStrategy": {
                "type": "RequestedToCapacityRatio",
                "resources": _WEIGHTS,
                "requestedToCapacityRatio": {"shape": _SHAPE},
            },
        },
        "InterPodAffinity": {"ignorePreferredTermsOfExistingPods": True},
        "PodTopologySpread": {
            "defaultingType": "List",
            "defaultConstraints": [
                {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
            ],
        },
    },
}
_SCORE = re.compile(r'final score for pod" pod="[^/]+/([^"]+)" node="([^"]+)" score=(\d+)')


class Opinion(NamedTuple):
    feasible: frozenset
    behind: dict
    """By node, how many points it scores below the best. Empty unless there is a choice."""

    @classmethod
    def of(cls, feasible, scores):
        return cls(frozenset(feasible), {node: max(scores.values()) - score for node, score in scores.items()})


def profiles(**disabled):
    """The same profiles for both schedulers, less the plugins named for each point."""
    plugins = {point: {"disabled": [{"name": name} for name in names]} for point, names in disabled.items()}
    return [
        {
            "schedulerName": name,
            "plugins": plugins,
            "pluginConfig": [{"name": key, "args": value} for key, value in args.items()],
        }
        for name, args in _ARGS.items()
    ]


class Judge:
    def __init__(self, plane):
        self.api, self._passed, self._created = Cluster(plane), {}, []
        self.api.create(*(namespace(name, labels) for name, labels in NAMESPACES.items()))

    @classmethod
    @contextlib.contextmanager
    def start(cls, binaries):
        """With no controller manager, nothing but the test changes any object."""
        with ControlPlane(binaries) as plane:
            judge = cls(plane)
            with extender(filter=judge._note, bind=lambda _: {"Error": "only asking"}) as url:
                config = {
                    "profiles": profiles(preBind=["VolumeBinding", "DynamicResources"], postFilter=["*"]),
                    "extenders": [
                        {"urlPrefix": url, "filterVerb": "filter", "bindVerb": "bind", "nodeCacheCapable": True}
                    ],
                    "podInitialBackoffSeconds": 3600,
                    "podMaxBackoffSeconds": 3600,
                }
                with plane.start_scheduler(config, "--vmodule=schedule_one=10").log.open() as judge._log:
                    yield judge

    def build(self, objects):
        """Replace the cluster. Returns the objects as stored."""
        for path in self._created:
            self.api.call("PATCH", path, {"metadata": {"finalizers": None}})
            self.api.call("DELETE", path, {"gracePeriodSeconds": 0})
        self._created = [f"{path_of(body)}/{body['metadata']['name']}" for body in objects]
        for body, path in zip(objects, self._created, strict=True):
            terminating = body.pop("terminating", False)
            self.api.call("POST", path_of(body), body)
            if "status" in body and body["kind"] != "Node":
                self.api.call("PATCH", f"{path}/status", {"status": body["status"]})
            if terminating:
                self.api.call("DELETE", path, {"gracePeriodSeconds": 3600})
        time.sleep(0.1)
        return [
            self.api.call("GET", path) for path in [*map("/api/v1/namespaces/{}".format, NAMESPACES), *self._created]
        ]

    def ask(self, probe):
        """Returns the pod as stored, and kube-scheduler's opinion."""
        name = probe["metadata"]["name"]
        stored, path = self.api.call("POST", path_of(probe), probe), f"{path_of(probe)}/{name}"
        deadline = time.monotonic() + 30
        while not condition(self.api.call("GET", path), "PodScheduled"):
            assert time.monotonic() < deadline, f"kube-scheduler never tried {name}"
            time.sleep(0.002)
        self.api.call("DELETE", path)
        scores = {node: int(score) for pod, node, score in _SCORE.findall(self._log.read()) if pod == name}
        return stored, Opinion.of(self._passed.pop(name, ()), scores)

    def _note(self, arguments):
        self._passed[arguments["Pod"]["metadata"]["name"]] = node_names(arguments)
        return {"NodeNames": node_names(arguments)}
