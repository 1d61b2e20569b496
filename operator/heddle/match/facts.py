"""A pod as expressions see it: its labels, and further facts under keys that no label can have."""

from collections.abc import Mapping

import msgspec

from heddle.model import names
from heddle.model.decision import Decision
from heddle.model.pod import Pod
from heddle.model.wire import NO_LABELS, Labels

NAMESPACE = ":namespace"
TERMINATING = ":terminating"
APP = ":app"
GANG = ":gang"
TAGGED = ":tagged"
HELD = ":held"  # room is only being kept for it

# Prefixes, each followed by a name.
NAMESPACE_LABEL = ":namespace-label:"
REQUESTS = ":requests:"
TAG = ":tag:"
APP_TAG = ":app-tag:"


class PodFacts(msgspec.Struct, gc=False, eq=False):
    pod: Pod
    namespaces: Mapping[str, Labels]
    decision: Decision

    @property
    def held(self) -> bool:
        return False

    @property
    def app(self) -> str:
        return f"{self.pod.namespace}/{self.decision.app or self.pod.name}"

    def get(self, key: str, /) -> str | None:
        pod = self.pod
        if not key.startswith(":"):
            return pod.labels.get(key)
        if key == NAMESPACE:
            return pod.namespace
        if key == APP:
            return self.app
        if key == GANG:
            return f"{pod.namespace}/{self.decision.gang}" if self.decision.gang else None
        if key == TAGGED:
            return _flag(bool(self.decision.tags))
        if key.startswith(TAG):
            return _flag(key.removeprefix(TAG) in self.decision.tags)
        if key.startswith(APP_TAG):
            return _flag(key.removeprefix(APP_TAG) in self.decision.app_tags)
        if key == TERMINATING:
            return _flag(pod.deleting > 0)
        if key == HELD:
            return _flag(self.held)
        if key.startswith(NAMESPACE_LABEL):
            return self.namespaces.get(pod.namespace, NO_LABELS).get(key.removeprefix(NAMESPACE_LABEL))
        if key.startswith(REQUESTS):
            name = key.removeprefix(REQUESTS)
            return _flag(pod.requests.get(name) > 0 or name.removeprefix(names.DEVICES) in pod.device_classes)
        raise KeyError(key)


def namespace_facts(name: str, labels: Labels) -> dict[str, str]:
    return {NAMESPACE: name} | {NAMESPACE_LABEL + key: value for key, value in labels.items()}


def _flag(present: bool) -> str | None:
    return "" if present else None
