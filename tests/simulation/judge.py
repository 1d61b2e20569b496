"""What must hold in every random run. But for the last two checks, it judges from the objects alone."""

from collections import Counter, defaultdict

from heddle.explain.trial import attempt
from heddle.model.resources import PODS, RESOURCE_CLAIMS
from heddle.simulator.api_server import has_ended
from tests.builders import GPU, RACK
from tests.simulation.workloads import GANG, GANG_SIZE


def is_running(pod):
    return "nodeName" in pod["spec"] and not has_ended(pod) and "deletionTimestamp" not in pod["metadata"]


def requests(pod):
    asked = pod["spec"]["containers"][0]["resources"]["requests"]
    return Counter({resource: int(amount) for resource, amount in asked.items()})


class Judge:
    def __init__(self, world):
        self._world = world
        self._on_node = defaultdict(dict)  # by node, then by pod: its requests
        self._devices = {}  # by claim
        self._excused = set()  # the gangs that lost a member by no decision of the scheduler's

    def heard(self, event):
        if event.key.resource == PODS and "nodeName" in event.body["spec"]:
            self._no_node_is_overfilled(event)
        elif event.key.resource == RESOURCE_CLAIMS:
            self._no_device_is_given_twice(event)

    def excuse(self, pod):
        self._excused.add(pod["metadata"]["labels"].get(GANG))

    def forget(self, name):
        self._excused.add(name)

    def is_whole(self, name):
        members = self._gangs().get(name)
        return bool(members) and len(members) >= int(members[0]["metadata"]["labels"][GANG_SIZE])

    def at_rest(self):
        self._no_gang_is_split()
        self._a_restart_would_find_the_same_accounts()
        self._no_parked_pod_could_start()

    def _no_node_is_overfilled(self, event):
        pod, name = event.body, event.body["spec"]["nodeName"]
        status = pod.get("status", {})
        if "reason" in status or any(
            each.get("reason") == "DeletionByTaintManager" for each in status.get("conditions", ())
        ):
            self.excuse(pod)  # the kubelet found its node tainted, or NoExecute took it
        if event.deleted or has_ended(pod):
            self._on_node[name].pop(event.key, None)
        elif event.key not in self._on_node[name] and (node := self._world.objects.get(("Node", name))):
            self._on_node[name][event.key] = requests(pod)
            used, offered = sum(self._on_node[name].values(), Counter()), node["status"]["allocatable"]
            assert all(used[each] <= int(offered.get(each, 0)) for each in (GPU, "cpu")), f"{name} is overfilled"

    def _no_device_is_given_twice(self, event):
        results = event.body.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
        self._devices.pop(event.key, None)
        given = {(each["pool"], each["device"]) for each in results if not event.deleted}
        assert not any(given & others for others in self._devices.values()), f"{event.key.name} got a taken device"
        if given:
            self._devices[event.key] = given

    def _gangs(self):
        members = defaultdict(list)
        for (kind, _), body in self._world.objects.items():
            if kind == "Pod" and is_running(body) and GANG in body["metadata"]["labels"]:
                members[body["metadata"]["labels"][GANG]].append(body)
        return members

    def _no_gang_is_split(self):
        world, gangs = self._world, self._gangs()
        for name, members in gangs.items():
            labels = members[0]["metadata"]["labels"]
            if labels.get("job") == "rack":
                racks = {world.labels(each["spec"]["nodeName"])[RACK] for each in members}
                assert len(racks) == 1, f"gang {name} is in racks {racks}"
            budget = world.objects.get(("PodDisruptionBudget", name))
            protected = budget and budget["status"]["disruptionsAllowed"] < len(members)
            assert self.is_whole(name) or name in self._excused or protected, f"gang {name} is split"
        self._excused = {name for name in self._excused if name in gangs and not self.is_whole(name)}

    def _a_restart_would_find_the_same_accounts(self):
        def accounts(engine):
            cluster = engine.cluster
            with cluster.transaction():
                for hold in [each for each in cluster.allocations.values() if each.held]:
                    cluster.remove(hold)
                usage, slots = cluster.usage, cluster.nodes.slots
                return (
                    {uid: (cluster.nodes.names[each.slot], each.state) for uid, each in cluster.allocations.items()},
                    {name: cluster.resources.free(GPU)[slots[name]] for name in engine.nodes},
                    {name: usage.used(name, "gpu") for name in usage.tree.nodes},
                    +usage.running_apps,
                    set(engine.scheduler.queue.pods),
                )

        fresh = self._world.simulator.listed_afresh()
        fresh.refresh(self._world.now)
        assert accounts(self._world.engine) == accounts(fresh)

    def _no_parked_pod_could_start(self):
        """Shared failures and queueing hints are caches too: this is their recomputation."""
        scheduler = self._world.engine.scheduler
        for queued in list(scheduler.queue.pods.values()):
            if not queued.group and not queued.pod.claims:
                with scheduler.dry_run(self._world.now) as dry_run:
                    attempt(scheduler, dry_run, [queued.pod])
                    assert not dry_run.runner.assumed, (
                        f"{queued.pod.name} was left parked: {self._world.diagnosis(queued.pod.name)}"
                    )
