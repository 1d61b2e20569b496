"""Random slices, classes and claims."""

import random

from heddle.sandbox.nodes import DRIVER, gpu_class, gpu_slice
from tests.builders import ZONE, at_least, claiming, devices, expression, first_available, pod, resource_claim

CLAIMS = 12
ATTRIBUTES = f'device.attributes["{DRIVER}"]'
SELECTORS = (
    at_least("60Gi"),
    f'device.capacity["{DRIVER}"].memory.isLessThan(quantity("0.05Ti"))',
    f"{ATTRIBUTES}.interconnect == 0",
    f'{ATTRIBUTES}.uuid.endsWith("1") || {ATTRIBUTES}["interconnect"] > 0',
    f'"firmware" in {ATTRIBUTES} && {ATTRIBUTES}.firmware.isGreaterThan(semver("1.10.0-rc.1"))',
    f'has({ATTRIBUTES}.firmware) && !("x" in device.attributes["example.com"])',
)


class DeviceGenerator(random.Random):
    def __init__(self, seed, nodes, namespace):
        super().__init__(seed)
        self._nodes, self._namespace = nodes, namespace

    def cluster(self):
        large = gpu_class() | {
            "metadata": {"name": "large"},
            "spec": {"selectors": [{"cel": {"expression": SELECTORS[0]}}]},
        }
        slices = [self._slice(name) for name in self._nodes if self.random() < 0.8]
        held = [self._held(each) for each in slices if self.random() < 0.5]
        if self.random() < 0.4:
            slices.append(remote := self._slice("network"))
            del remote["spec"]["nodeName"]
            reach = {"nodeSelectorTerms": [{"matchExpressions": [expression(ZONE, "Exists")]}]}
            remote["spec"] |= self.choice([{"allNodes": True}, {"nodeSelector": reach}])
        outdated = [
            gpu_slice(each["metadata"]["name"], 8) for each in slices if each["spec"]["pool"]["generation"] == 2
        ]
        outdated = [each | {"metadata": {"name": f"old-{number}"}} for number, each in enumerate(outdated)]
        self._names = [f"claim-{number}" for number in range(CLAIMS)]
        claims = [*map(self._claim, self._names), *held]
        self._names += [each["metadata"]["name"] for each in held[:1]]
        return [gpu_class(), large, *slices, *outdated, *claims]

    def probe(self, name):
        if self.random() > 0.25:
            return None
        claims = claiming(*self.sample(self._names, self.choice([1, 1, 2])))
        tolerations = [{"operator": "Exists"}]
        return pod(
            name, namespace=self._namespace, schedulerName="stock", resourceClaims=claims, tolerations=tolerations
        )

    def _slice(self, name):
        body = gpu_slice(name, self.choice([2, 5, 6]), self.choice(["40Gi", "80Gi"]))
        body["spec"]["pool"]["generation"] = 2 if name != "network" and self.random() < 0.3 else 1
        for device in body["spec"]["devices"]:
            if self.random() < 0.7:
                device["attributes"]["firmware"] = {"version": self.choice(["1.9.0", "1.10.0", "2.0.0-beta"])}
        return body

    def _request(self, name):
        def one(*more_counts):
            selectors, of = self.sample(SELECTORS, self.choice([0, 0, 1])), self.choice([DRIVER, DRIVER, "large"])
            return devices(self.choice([1, 1, 2, 3, *more_counts]), *selectors, name=name, of=of)

        # For `All` as a later option, kube-scheduler 1.34.3 can give out fewer than all.
        return first_available(one(), one(), name=name) if self.random() < 0.25 else one("All")

    def _claim(self, name):
        requests = map(self._request, self.choice(["a", "a", "ab"]))
        alike = self.choice([None, None, "interconnect", "firmware"])
        # kube-scheduler fails the whole pod where the devices of an `All` differ; Heddle rules out just that node.
        body = resource_claim(name, *requests, alike=alike, namespace=self._namespace)
        if "'All'" in str(body):
            body["spec"]["devices"].pop("constraints", None)
        return body

    def _held(self, offered):
        """As another scheduler would have allocated it."""
        node = offered["metadata"]["name"]
        result = {"request": "gpu", "driver": DRIVER, "pool": node, "device": f"gpu-{self.randrange(2)}"}
        reach = {"nodeSelectorTerms": [{"matchFields": [expression("metadata.name", "In", node)]}]}
        status = {"allocation": {"devices": {"results": [result]}, "nodeSelector": reach}}
        return resource_claim(f"held-{node}", devices(), namespace=self._namespace) | {"status": status}
