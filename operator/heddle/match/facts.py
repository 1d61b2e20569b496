"""A pod as expressions see it: its labels, and further facts under keys that no label can have."""

from collections.abc import Mapping

import msgspec

from heddle.model.decision import Decision
from heddle.model.pod import Pod
from heddle.model.wire import NO_LABELS, Labels

NAMESPACE = ":namespace"
TERMINATING = ":terminating"
HELD = ":held"  # room is only being kept for it

# Prefixes, each followed by a name.
NAMESPACE_LABEL = ":namespace-label:"
REQUESTS = ":requests:"


class PodFacts(msgspec.Struct, gc=False, eq=False):
    pod: Pod
    namespaces: Mapping[str, Labels]
    decision: Decision

    @property
    def held(self) -> bool:
        return False

    def get(self, key: str, /) -> str | None:
        pod = self.pod
        if not key.startswith(":"):
            return pod.labels.get(key)
        if key == NAMESPACE:
            return pod.namespace
        if key == TERMINATING:
            return _flag(pod.deleting)
        if key == HELD:
            return _flag(self.held)
        if key.startswith(NAMESPACE_LABEL):
            return self.namespaces.get(pod.namespace, NO_LABELS).get(key.removeprefix(NAMESPACE_LABEL))
        if key.startswith(REQUESTS):
            return _flag(pod.requests.get(key.removeprefix(REQUESTS)) > 0)
        raise KeyError(key)


def _flag(present: bool) -> str | None:
    return "" if present else None
