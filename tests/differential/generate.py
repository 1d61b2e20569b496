"""Random small clusters, and random pods to try on them. Few distinct values make the rules collide often."""

import random

from tests.builders import (
    GPU,
    HOST,
    RACK,
    ZONE,
    claim,
    container,
    expression,
    node,
    pod,
    select,
    storage_class,
    taint,
    terms,
    volume,
)
from tests.differential.devices import DeviceGenerator

NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a"}, "blue": {"team": "b"}}
PROFILES = ("stock", "most", "ratio")
DRIVER = "csi.example.com"
APPS, ZONES, IMAGES = ("web", "db", "cache"), ("z1", "z2", "z3"), ("small:1", "big:latest", "example.com:5000/huge:2")
EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def shell(version, kind, name, namespace=None, **fields):
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
    } | fields


def within(namespace, body):
    body["metadata"]["namespace"] = namespace
    return body


class Generator(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.nodes = [f"n{number}" for number in range(self.randint(4, 8))]
        self.claims = []
        self.devices = DeviceGenerator(seed, self.nodes, min(NAMESPACES))

    def one(self, *choices):
        return self.choice(choices)

    def often(self, chance):
        return self.random() < chance

    def some(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def optional(self, chance, **makers):
        return {key: make() for key, make in makers.items() if self.often(chance)}

    def cluster(self):
        objects = [*map(self.node, self.nodes), *self.storage(), *self.owners(), *self.devices.cluster()]
        return objects + [self.resident(f"old-{number}") for number in range(self.randint(3, 14))]

    def node(self, name):
        labels = self.optional(
            0.85, **{ZONE: lambda: self.choice(ZONES), RACK: lambda: self.one("r1", "r2", "r3", "r4")}
        )
        labels |= self.optional(0.6, disk=lambda: self.one("ssd", "hdd"), cores=lambda: self.one("4", "16", "8.0"))
        taints = [
            taint(key, self.choice(EFFECTS), self.one("x", "y", None)) for key in ("t1", "t2") if self.often(0.15)
        ]
        resources = {"pods": self.one("3", "110", "110")} | self.optional(0.7, **{"ephemeral-storage": lambda: "10Gi"})
        body = node(
            name,
            labels,
            cpu=self.one(2, 4, 8, 16),
            memory=self.one("4Gi", "15Gi", "64Gi"),
            gpus=self.one(0, 2, 8),
            resources=resources,
            taints=taints,
            unschedulable=self.often(0.08),
        )
        sizes = zip(IMAGES, (2**24, 900 * 2**20, 5 * 2**30), strict=True)
        body["status"]["images"] = [{"names": [image], "sizeBytes": size} for image, size in sizes if self.often(0.4)]
        return body

    def owners(self):
        template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container()]}}
        yield shell("apps/v1", "ReplicaSet", "web", "red", spec={"selector": select(app="web"), "template": template})
        if self.often(0.6):
            yield shell("v1", "Service", "db", "red", spec={"selector": {"app": "db"}, "clusterIP": "None"})

    def storage(self):
        version = "storage.k8s.io/v1"
        topology = self.optional(
            0.5, allowedTopologies=lambda: [{"matchLabelExpressions": [{"key": ZONE, "values": self.sample(ZONES, 2)}]}]
        )
        yield storage_class("dynamic", **topology)
        yield storage_class("local", "kubernetes.io/no-provisioner")
        yield storage_class("instant", waits=False)
        yield shell(version, "CSIDriver", DRIVER, spec={"storageCapacity": self.often(0.5)})
        for zone in ZONES:
            sizes = self.optional(
                0.6, capacity=lambda: self.one("1Gi", "9Gi"), maximumVolumeSize=lambda: self.one("2Gi", "9Gi")
            )
            yield shell(
                version,
                "CSIStorageCapacity",
                zone,
                "red",
                storageClassName="dynamic",
                **sizes,
                **self.optional(0.9, nodeTopology=lambda zone=zone: select({ZONE: zone})),
            )
        for name in self.nodes:
            if self.often(0.7):
                yield shell(
                    version,
                    "CSINode",
                    name,
                    spec={"drivers": [{"name": DRIVER, "nodeID": name, "allocatable": {"count": self.randint(1, 3)}}]},
                )
        for number in range(self.randint(2, 7)):
            body = self.volume(f"free-{number}", self.one("local", "local", "dynamic"))
            body["spec"] |= self.optional(
                0.1,
                volumeMode=lambda: "Block",
                claimRef=lambda: {"namespace": "red", "name": f"claim-{self.randrange(8)}"},
            )
            yield body
            if self.often(0.3):
                source = {"persistentVolumeName": f"free-{number}"}
                yield shell(
                    version,
                    "VolumeAttachment",
                    f"left-{number}",
                    spec={"attacher": DRIVER, "nodeName": self.choice(self.nodes), "source": source},
                )
        for number in range(8):
            yield from self.claim(f"claim-{number}")

    def volume(self, name, of):
        reach = self.one(
            None, expression(ZONE, "In", self.choice(ZONES)), expression(HOST, "In", *self.sample(self.nodes, 2))
        )
        body = volume(
            name,
            of,
            self.one("1Gi", "5Gi", "8Gi"),
            self.one(["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"]),
            reach,
        )
        body["metadata"]["labels"] = self.optional(0.3, tier=lambda: "fast")
        return body

    def claim(self, name):
        self.claims.append(name)
        of = self.one("local", "local", "dynamic", "dynamic", "dynamic", "instant")
        modes = [self.one(*["ReadWriteOnce"] * 4, "ReadWriteMany", "ReadWriteOncePod")]
        body = within(
            "red",
            claim(
                name,
                of,
                self.one("1Gi", "1Gi", "4Gi"),
                modes,
                **self.optional(0.1, selector=lambda: select(tier="fast")),
            ),
        )
        if self.often(0.9 if of == "instant" else 0.35):
            bound = self.volume(f"for-{name}", of)
            bound["spec"]["claimRef"] = {"namespace": "red", "name": name}
            key = self.one(ZONE, "failure-domain.beta.kubernetes.io/zone")
            bound["metadata"]["labels"] |= self.optional(
                0.4, **{key: lambda: "__".join(self.sample(ZONES, self.one(1, 2)))}
            )
            yield bound
            body["spec"]["volumeName"] = f"for-{name}"
            body["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        elif self.often(0.15):
            body["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": self.choice(self.nodes)}
        yield body

    def container(self, name):
        requests = self.optional(
            0.7,
            cpu=lambda: self.one("0", "100m", "500m", "1", "1500m"),
            memory=lambda: self.one("100Mi", "1Gi", "1500M"),
        )
        requests |= self.optional(0.1, **{GPU: lambda: self.one(1, 2), "ephemeral-storage": lambda: "4Gi"})
        body = container(name, requests, image=self.one(*IMAGES, "big", "other"))
        if self.often(0.15):
            port = {"containerPort": 80, "hostPort": 8000 + len(name), "protocol": self.one("TCP", "TCP", "UDP")}
            body["ports"] = [port | self.optional(0.5, hostIP=lambda: self.one("10.0.0.1", "10.0.0.2"))]
        return body

    def selector(self):
        operator = self.one("In", "NotIn", "Exists", "DoesNotExist")
        test = expression(self.one("app", "tier"), operator, *(self.sample(APPS, 2) if "In" in operator else ()))
        return self.one(
            *[select(app=self.choice(APPS))] * 6, {"matchExpressions": [test]}, {"matchExpressions": [test]}, {}, None
        )

    def pod_term(self):
        term = {"topologyKey": self.one(HOST, ZONE, RACK), "labelSelector": self.selector()}
        return term | self.optional(
            0.25,
            namespaces=lambda: self.sample(list(NAMESPACES), 2),
            namespaceSelector=lambda: self.one({}, select(team="a"), select(team="b")),
        )

    def pod_affinity(self):
        required = self.some(self.pod_term, self.one(1, 1, 2)) if self.often(0.5) else None
        preferred = (
            self.some(lambda: {"weight": self.randint(1, 100), "podAffinityTerm": self.pod_term()})
            if self.often(0.6)
            else None
        )
        return terms(required, preferred)

    def node_term(self):
        tests = [
            expression(ZONE, self.one("In", "NotIn"), *self.sample(ZONES, 2)),
            expression("disk", self.one("Exists", "DoesNotExist")),
            expression("cores", self.one("Gt", "Lt"), "8"),
        ]
        fields = self.optional(
            0.2, matchFields=lambda: [expression("metadata.name", self.one("In", "NotIn"), self.choice(self.nodes))]
        )
        return {"matchExpressions": self.sample(tests, self.one(0, 1, 1, 1, 2))} | fields

    def node_affinity(self):
        required = {"nodeSelectorTerms": self.some(self.node_term)} if self.often(0.5) else None
        return terms(required, self.some(lambda: {"weight": self.randint(1, 100), "preference": self.node_term()}, 3))

    def spread(self, key):
        when = self.one("DoNotSchedule", "ScheduleAnyway")
        constraint = {
            "topologyKey": key,
            "maxSkew": self.one(1, 1, 2),
            "whenUnsatisfiable": when,
            "labelSelector": self.selector(),
        }
        constraint |= self.optional(0.3, nodeAffinityPolicy=lambda: "Ignore", nodeTaintsPolicy=lambda: "Honor")
        if when == "DoNotSchedule":
            constraint |= self.optional(0.3, minDomains=lambda: self.randint(2, 5))
        return constraint | (self.optional(0.2, matchLabelKeys=lambda: ["rev"]) if constraint["labelSelector"] else {})

    def toleration(self):
        exact = {"key": self.one("t1", "t2"), "value": self.one("x", "y", "")}
        exists = {"operator": "Exists"} | self.optional(
            0.8, key=lambda: self.one("t1", "t2", "node.kubernetes.io/unschedulable")
        )
        return self.one(exact, exists) | self.optional(0.4, effect=lambda: self.choice(EFFECTS))

    def volumes(self):
        sources = [
            {"persistentVolumeClaim": {"claimName": name}} for name in self.sample(self.claims, self.one(1, 1, 2, 3))
        ]
        disk = {
            "iscsi": {
                "targetPortal": "10.0.0.9",
                "iqn": "iqn.2001-04.com.example:disk",
                "lun": 0,
                "readOnly": self.often(0.5),
            }
        }
        sources = self.one(
            *[sources] * 12, [disk], [disk], [disk], [{"persistentVolumeClaim": {"claimName": "absent"}}]
        )
        return [{"name": f"v{number}"} | source for number, source in enumerate(sources)]

    def pod(self, name, **fields):
        spec = {"containers": [self.container(each) for each in ("a", "bb")[: self.one(1, 1, 2)]]}
        if self.often(0.25):
            spec["initContainers"] = [
                self.container(each) | self.optional(0.5, restartPolicy=lambda: "Always") for each in ("iii", "jjjj")
            ]
        if self.often(0.07):
            spec["resources"] = {"requests": {"cpu": "6", "memory": "7Gi"}}
        spec["affinity"] = self.optional(
            0.25, nodeAffinity=self.node_affinity, podAffinity=self.pod_affinity, podAntiAffinity=self.pod_affinity
        )
        spec |= self.optional(0.08, nodeSelector=lambda: {"disk": "ssd"})
        spec |= self.optional(
            0.3,
            volumes=self.volumes,
            tolerations=lambda: self.some(self.toleration),
            topologySpreadConstraints=lambda: [
                self.spread(key) for key in self.sample([HOST, ZONE, RACK], self.one(1, 1, 2))
            ],
        )
        labels = {"app": self.choice(APPS)} | self.optional(
            0.4, tier=lambda: self.choice(APPS), rev=lambda: self.one("1", "2")
        )
        namespace = "red" if "volumes" in spec else self.one("red", "red", *NAMESPACES)
        return pod(name, labels, namespace=namespace, owner=self.one(None, "ReplicaSet/web"), **spec, **fields)

    def resident(self, name):
        body = self.pod(name, on=self.choice(self.nodes))
        if self.often(0.15):  # in the middle of a resize
            status = {
                "name": "a",
                "image": "x",
                "imageID": "",
                "ready": True,
                "restartCount": 0,
                "resources": {"requests": {"cpu": "2"}},
            }
            refused = (
                [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}] if self.often(0.5) else []
            )
            body["status"] = {"containerStatuses": [status], "conditions": refused}
        if self.often(0.15):
            body["terminating"] = True
        return body

    def probe(self, name):
        return self.devices.probe(name) or self.pod(name, schedulerName=self.one("stock", *PROFILES))
