"""Answers an admission request for a pod that is created or resized."""

from collections.abc import Mapping

import msgspec

from heddle.engine.admission import resizing, routing, tenancy
from heddle.engine.device_counts import with_device_requests
from heddle.engine.engine import Engine
from heddle.match.facts import PodFacts
from heddle.model.faults import Stage
from heddle.model.pod import decode_pod
from heddle.model.wire import Json
from heddle.policy.settings import UNDECIDED


class _User(msgspec.Struct):
    username: str = ""
    groups: list[str] = []


class AdmissionRequest(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    object: msgspec.Raw
    user_info: _User
    sub_resource: str = ""
    old_object: msgspec.Raw = msgspec.Raw(b"null")


def review(engine: Engine, request: AdmissionRequest, partition_of: Mapping[str, str] | None) -> Json:
    """An engine that does not follow nodes must be told the `partition_of` each."""
    try:
        answer = _answer(
            engine, request, engine.labeller.desired.partition_of if partition_of is None else partition_of
        )
    except ValueError as error:
        answer = _denial(f"Heddle cannot read this pod: {error}")
    except Exception as error:
        answer = _denial(engine.faults.record(Stage.INTAKE, f"a new pod in namespace {request.namespace}", error))
    return {"uid": request.uid, "allowed": True} | answer


def _answer(engine: Engine, request: AdmissionRequest, partition_of: Mapping[str, str]) -> Json:
    user = request.user_info
    pod = msgspec.structs.replace(decode_pod(request.object), namespace=request.namespace)
    if request.sub_resource == "resize":
        before, partition = decode_pod(request.old_object), partition_of.get(pod.node)
        why = resizing.objection(engine, before, pod, partition) if partition else None
        return _denial(why) if why else {}
    pod = with_device_requests(engine.cluster, pod)
    if pod.node:
        facts = PodFacts(pod, engine.cluster.namespaces, UNDECIDED)
        why = tenancy.objection(facts, user.username, user.groups, tenancy.guarded(engine.catalog), partition_of)
        return _denial(why) if why else {}
    patch = routing.route(pod, user.username, engine.scheduler.resolver, engine.catalog)
    return {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)} if patch else {}


def _denial(message: str) -> Json:
    return {"allowed": False, "status": {"code": 403, "message": message}}
