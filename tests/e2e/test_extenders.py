import threading

import pytest

from heddle.sandbox.processes import free_port
from tests.builders import container, node, plain_pod, pod
from tests.e2e.harness import throughout
from tests.extender import extender, node_names

WIDGET = "example.com/widget"


def wants_widget(name, scheduler="heddle"):
    return pod(name, schedulerName=scheduler, containers=[container(requests={WIDGET: 1})])


@pytest.mark.parametrize("names_only", [True, False])
def test_one_extender_serves_both_schedulers_alike(cluster, plane, names_only):
    requests = {}

    def filter_(arguments):
        requests[arguments["Pod"]["metadata"]["name"]] = (
            arguments.keys(),
            sorted(node_names(arguments)),
            arguments["Pod"]["spec"]["containers"],
        )
        good = [
            name
            for name in node_names(arguments)
            if name != "n3" and "never" not in arguments["Pod"]["metadata"]["name"]
        ]
        passed = (
            {"nodenames": good}
            if names_only
            else {
                "Nodes": {"items": [each for each in arguments["Nodes"]["items"] if each["metadata"]["name"] in good]}
            }
        )
        return passed | {"failedNodes": dict.fromkeys(set(node_names(arguments)) - set(good), "no widgets left")}

    def prioritize(arguments):
        return [{"host": name, "score": 3 * int(name[1])} for name in node_names(arguments)]

    def bind(arguments):
        metadata = {"name": arguments["PodName"], "uid": arguments["PodUID"], "annotations": {"bound-by": "extender"}}
        cluster.call(
            "POST",
            f"{cluster.path('Pod', arguments['PodName'])}/binding",
            {"metadata": metadata, "target": {"name": arguments["Node"]}},
        )
        return {}

    cluster.create(*(node(f"n{number}", unschedulable=number == 0) for number in range(4)))
    with extender(tls=(plane.certificate, plane.key), filter=filter_, prioritize=prioritize, bind=bind) as url:
        verbs = {f"{verb}Verb": verb for verb in ("filter", "prioritize", "bind")}
        managed = [{"name": WIDGET, "ignoredByScheduler": True}]
        settings = {
            "urlPrefix": url,
            "weight": 5,
            "nodeCacheCapable": names_only,
            "managedResources": managed,
            "enableHTTPS": True,
            "tlsConfig": {"caFile": str(plane.certificate)},
        }
        config = {"extenders": [verbs | settings]}
        plane.start_scheduler(config)
        try:
            cluster.start(config=config)
            for name, scheduler in (("ours", "heddle"), ("theirs", "default-scheduler")):
                cluster.create(wants_widget(name, scheduler), wants_widget(f"{name}-never", scheduler))
                cluster.waiting(f"{name}-never", "no widgets left")
            cluster.create(pod("unmanaged"), plain_pod("unmanaged-too"))
            cluster.wait_running(2, "unmanaged")
        finally:
            plane.start_scheduler()
    assert requests["ours"] == requests["theirs"]
    assert requests.keys() == {"ours", "theirs", "ours-never", "theirs-never"}
    for name in ("ours", "theirs"):
        assert (cluster.node_of(name), cluster.get("Pod", name)["metadata"]["annotations"]["bound-by"]) == (
            "n2",
            "extender",
        )
    assert "heddle.dev/decision" in cluster.get("Pod", "ours")["metadata"]["annotations"]


def test_a_failing_extender_holds_only_its_own_pods_and_only_if_it_matters(cluster):
    release = threading.Event()

    def stuck(arguments):
        release.wait(30)
        return {"NodeNames": node_names(arguments)}

    cluster.create(node("n", resources={WIDGET: "1"}), wants_widget("held"), pod("free"))
    with extender(filter=stuck) as url:
        slow = {
            "urlPrefix": url,
            "filterVerb": "filter",
            "httpTimeout": "300ms",
            "nodeCacheCapable": True,
            "managedResources": [{"name": WIDGET}],
        }
        absent = {"urlPrefix": f"http://127.0.0.1:{free_port()}", "filterVerb": "filter", "ignorable": True}
        cluster.start(config={"extenders": [absent, slow]})
        cluster.wait_running(1, "free")
        assert cluster.waiting("held", "it timed out")["reason"] == "SchedulerError"
        throughout(lambda: not cluster.node_of("held"), 0.5)
        release.set()
        cluster.wait_running(2)
