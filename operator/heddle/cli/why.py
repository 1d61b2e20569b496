"""heddle why"""

import re
import time
from typing import TYPE_CHECKING, Any

import click

from heddle.cli.common import connection, plain_errors
from heddle.cli.read_only import emit, engine_of, namespace_option, output_option, read_cluster, say, with_client
from heddle.model.errors import PlainError
from heddle.model.names import SUBDOMAIN

if TYPE_CHECKING:
    from heddle.kube.client import Client


@click.command()
@connection
@click.argument("pod")
@namespace_option
@output_option()
def why(kubeconfig: str | None, context: str | None, pod: str, namespace: str | None, output: str) -> None:
    """Say why POD waits and what would let it run, or why it is where it is.

    \b
    Examples:
      heddle why train-0 -n research
      heddle why research/train-0 -o json
    """
    given, _, name = pod.removeprefix("pod/").removeprefix("pods/").rpartition("/")
    with plain_errors():
        answer = with_client(
            kubeconfig, context, lambda client: _ask(client, given or namespace or client.credentials.namespace, name)
        )
    emit(answer, output, _text)


async def _ask(client: "Client", namespace: str, name: str) -> Any:
    from heddle.explain.why import gang_peers
    from heddle.explain.why import why as explained
    from heddle.kube.reader import read_pods
    from heddle.model.errors import ApiError

    well_formed = re.fullmatch(SUBDOMAIN, namespace) and re.fullmatch(SUBDOMAIN, name)
    if not (bodies := await read_pods(client, namespace, [name]) if well_formed else []):
        raise PlainError(f'there is no pod "{name}" in namespace "{namespace}"')
    try:
        snapshot = await read_cluster(client)
    except ExceptionGroup as group:
        if not all(isinstance(error, ApiError) and error.status == 403 for error in group.exceptions):
            raise
        return await _from_the_pod_alone(client, bodies[0])
    engine = engine_of(snapshot)
    engine.refresh(now := time.time())
    return explained(engine, bodies + await read_pods(client, namespace, gang_peers(engine, namespace, name)), now)


async def _from_the_pod_alone(client: "Client", body: Any) -> Any:
    import contextlib

    import msgspec

    from heddle.model.errors import ApiError
    from heddle.model.pod import decode_pod
    from heddle.model.resources import Resource

    pod, events = decode_pod(msgspec.json.encode(body)), []
    with contextlib.suppress(ApiError):
        path = Resource("v1", "events").path(namespace=pod.namespace)
        params = {"fieldSelector": f"involvedObject.uid={pod.uid}"}
        events = msgspec.json.decode(await client.request("GET", path, params=params))["items"]
    events.sort(key=lambda event: event["metadata"]["creationTimestamp"])
    waits = pod.unscheduled.message if pod.unscheduled else "No scheduler has tried it yet."
    return {
        "pod": str(pod),
        "scheduler": pod.spec.scheduler_name,
        "state": "placed" if pod.node else "waiting",
        "summary": f"It is on node {pod.node}." if pod.node else waits,
        "notes": ["You may not list the cluster, so this is only what the pod's status and Events say."],
        "events": [f"{event.get('reason', '')}: {event.get('message', '')}" for event in events[-5:]],
    }


def _text(answer: Any) -> None:
    state = {"waiting": "waits", "placed": "is placed", "ended": "has ended"}[answer["state"]]
    say(f"{answer['pod']} {state}" + (f": {answer['reason']}" if "reason" in answer else ""), bold=True)
    for line in (answer["summary"], *answer["notes"]):
        say(f"  {line}")
    width = max((len(each["value"]) for each in answer.get("settings", ())), default=0)
    sections = {
        "Settings": [
            f"{each['setting']:<12}{each['value']:<{min(width, 40)}}  {each['from']}".rstrip()
            for each in answer.get("settings", ())
        ],
        "Nodes left": [
            f"{each['left']:>5}  " + (f"after {each['lost']} " if each["lost"] else "") + each["text"]
            for each in answer.get("funnel", ())
        ],
        "Nearest misses": [f"{each['node']}: {'; '.join(each['why'])}" for each in answer.get("nearest", ())],
        "It would run": [
            each["text"] + (f", for {each['appliesTo']}" if each["appliesTo"] != "it" else "")
            for each in answer.get("suggestions", ())
        ],
        "Events": answer.get("events", []),
    }
    for title, lines in sections.items():
        if lines:
            say(f"\n{title}", bold=True)
            for line in lines:
                say(f"  {line}", fg="green" if title == "It would run" else None)
