"""Kubernetes objects with valid defaults, so that a test shows only what matters to it."""

from heddle.model.resources import resource_of
from heddle.sandbox import nodes

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "topology.heddle.dev/rack"
QUEUE = "heddle.dev/queue"
PARTITION = "heddle.dev/partition"


def node(name, labels=None, *, cpu=32, memory="128Gi", gpus=0, resources=None, **spec):
    offered = {"cpu": str(cpu), "memory": memory} | ({GPU: str(gpus)} if gpus else {}) | (resources or {})
    return nodes.node(name, labels or {}, offered) | {"spec": spec}


def container(name="main", requests=None, **fields):
    requests = {resource: str(amount) for resource, amount in (requests or {}).items()}
    limits = {resource: amount for resource, amount in requests.items() if "/" in resource}
    return {"name": name, "image": "example.com/main:1", "resources": {"requests": requests, "limits": limits}} | fields


def pod(
    name,
    labels=None,
    *,
    cpu=None,
    memory=None,
    gpus=None,
    on=None,
    namespace=None,
    annotations=None,
    owner=None,
    **spec,
):
    requests = {resource: amount for resource, amount in (("cpu", cpu), ("memory", memory), (GPU, gpus)) if amount}
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    if namespace:
        metadata["namespace"] = namespace
    if owner:
        kind, _, owner_name = owner.partition("/")
        metadata["ownerReferences"] = [
            {"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": owner, "controller": True}
        ]
    defaults = {
        "schedulerName": "heddle",
        "terminationGracePeriodSeconds": 0,
        "containers": [container(requests=requests)],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": defaults | ({"nodeName": on} if on else {}) | spec,
    }


def plain_pod(name, labels=None, **fields):
    """One that has never heard of Heddle."""
    return pod(name, labels, schedulerName="default-scheduler", **fields)


def namespace(name, labels=None):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}


def daemon_set(name, **spec):
    template = plain_pod(name, {"app": name}, **spec)
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": select(app=name),
            "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]},
        },
    }


def job_of(name, template, **spec):
    """A Job whose pods are like this one."""
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    spec["template"] = {"metadata": metadata, "spec": template["spec"] | {"restartPolicy": "Never"}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def resource(kind, name, spec):
    return {"apiVersion": "heddle.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def partition(name, **spec):
    """Unless told otherwise, it takes the nodes labelled pool=NAME."""
    chosen = name == "default" or spec.keys() & {"nodeNames", "nodeSelector"}
    return resource("Partition", name, spec if chosen else {"nodeSelector": select(pool=name)} | spec)


def attribute(name, **spec):
    return resource("NodeAttribute", name, spec)


def policy(name, **spec):
    """Unless told otherwise, it selects the pods labelled job=NAME."""
    chosen = spec.keys() & {"podSelector", "namespaceSelector", "namespaces", "requestsAnyOf"}
    return resource("PlacementPolicy", name, spec if chosen else {"podSelector": select(job=name)} | spec)


def queue(name, **spec):
    """Unless told otherwise, it admits every namespace. Other keywords are partitions: capacity, or with maximum."""
    fields = {
        "parent",
        "namespaces",
        "namespaceSelector",
        "defaultPartition",
        "ordering",
        "maxRunningApps",
        "namespaceLimit",
        "stopped",
    }
    shares = {key: spec.pop(key) for key in sorted(spec.keys() - fields)}
    partitions = {
        key: dict(zip(("capacity", "maxCapacity"), share if isinstance(share, tuple) else (share,), strict=False))
        for key, share in shares.items()
    }
    chosen = name == "default" or spec.keys() & {"namespaces", "namespaceSelector", "parent"}
    return resource("Queue", name, ({} if chosen else {"namespaces": ["*"]}) | {"partitions": partitions} | spec)


def select(labels=None, **more):
    return {"matchLabels": (labels or {}) | more}


def expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def taint(key, effect="NoSchedule", value=None):
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def tolerate(key, seconds=None):
    timed = {} if seconds is None else {"effect": "NoExecute", "tolerationSeconds": seconds}
    return {"key": key, "operator": "Exists"} | timed


def terms(required=None, preferred=None):
    given = {
        "requiredDuringSchedulingIgnoredDuringExecution": required,
        "preferredDuringSchedulingIgnoredDuringExecution": preferred,
    }
    return {key: value for key, value in given.items() if value}


def require_nodes(*expressions):
    return {"nodeAffinity": terms({"nodeSelectorTerms": [{"matchExpressions": list(expressions)}]})}


def prefer_nodes(*expressions, weight=100):
    return {
        "nodeAffinity": terms(preferred=[{"weight": weight, "preference": {"matchExpressions": list(expressions)}}])
    }


def near(key, **labels):
    return {"podAffinity": terms([{"topologyKey": key, "labelSelector": select(labels)}])}


def apart(key, **labels):
    return {"podAntiAffinity": terms([{"topologyKey": key, "labelSelector": select(labels)}])}


def spread(key, labels, skew=1, when="DoNotSchedule", **options):
    return {"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": when, "labelSelector": select(labels)} | options


def taints_of(body):
    return {
        f"{each['key']}={each.get('value', '')}:{each['effect']}" for each in body.get("spec", {}).get("taints") or []
    }


def path_of(body):
    """Where to create an object."""
    return resource_of(body).path(namespace=body["metadata"].get("namespace", ""))


def storage_class(name, provisioner="csi.example.com", waits=True, **fields):
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    head = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}}
    return head | {"provisioner": provisioner, "volumeBindingMode": mode} | fields


def claim(name, of, size="1Gi", modes=("ReadWriteOnce",), **spec):
    asked = {"storageClassName": of, "accessModes": list(modes), "resources": {"requests": {"storage": size}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": asked | spec}


def volume(name, of, size="1Gi", modes=("ReadWriteOnce",), reach=None, **spec):
    offered = {"storageClassName": of, "accessModes": list(modes), "capacity": {"storage": size}}
    offered["csi"] = {"driver": "csi.example.com", "volumeHandle": name}
    if reach:
        offered["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [reach]}]}}
    head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
    return head | {"spec": offered | spec, "status": {"phase": "Available"}}


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


def budget(name, allowed, **labels):
    """For the core. On a real control plane the status is the controller's to write."""
    head = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}}
    return head | {
        "spec": {"selector": select(labels), "maxUnavailable": allowed},
        "status": {"disruptionsAllowed": allowed},
    }


def member(name, app, tags="", placement="", labels=None, **fields):
    """A pod of an application."""
    annotations = {"heddle.dev/tags": tags, "heddle.dev/placement": placement} | fields.pop("annotations", {})
    return pod(
        name,
        {"heddle.dev/app": app} | (labels or {}),
        annotations={key: value for key, value in annotations.items() if value},
        **fields,
    )


def gang(name, size, count=None, start=0, labels=None, **fields):
    """`count` of the pods of a gang of `size`."""
    own = {"heddle.dev/gang": name, "heddle.dev/gang-size": str(size)} | (labels or {})
    return [
        pod(f"{name}-{number}", own, **fields) for number in range(start, start + (size if count is None else count))
    ]


def devices(count=1, *selectors, name="gpu", of=nodes.DRIVER, **fields):
    """A request of a ResourceClaim. A count of "All" asks for all that match."""
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    tests = [{"cel": {"expression": each}} for each in selectors]
    return {"name": name, "exactly": {"deviceClassName": of, "selectors": tests} | amount | fields}


def first_available(*requests, name="gpu"):
    return {"name": name, "firstAvailable": [each["exactly"] | {"name": f"o{n}"} for n, each in enumerate(requests)]}


def resource_claim(name, *requests, alike=None, namespace=None, **wanted):
    wanted |= {"constraints": [{"matchAttribute": f"{nodes.DRIVER}/{alike}"}]} if alike else {}
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": metadata}
    return head | {"spec": {"devices": {"requests": list(requests)} | wanted}}


def claim_template(name, *requests, **wanted):
    body = resource_claim(name, *requests, **wanted)
    return body | {"kind": "ResourceClaimTemplate", "spec": {"spec": body["spec"]}}


def claiming(*claims):
    return [{"name": f"c{number}", "resourceClaimName": name} for number, name in enumerate(claims)]


def from_template(name):
    return [{"name": "gpus", "resourceClaimTemplateName": name}]


def at_least(memory):
    return f'device.capacity["{nodes.DRIVER}"].memory.compareTo(quantity("{memory}")) >= 0'
