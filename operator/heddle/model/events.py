"""Kubernetes Events."""

import secrets
from typing import NamedTuple

from heddle.model.effects import Post
from heddle.model.pod import Pod
from heddle.model.resources import EVENTS
from heddle.model.wire import timestamp

MAX_NOTE = 1024  # bytes


class Subject(NamedTuple):
    kind: str
    name: str
    uid: str
    namespace: str = ""

    @classmethod
    def pod(cls, pod: Pod) -> "Subject":
        return cls("Pod", pod.name, pod.uid, pod.namespace)


class Event(NamedTuple):
    subject: Subject
    reason: str
    action: str
    note: str
    warning: bool = False

    def write(self, at: float, instance: str) -> Post:
        body = {
            "metadata": {"name": f"{self.subject.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "regarding": {"apiVersion": "v1", **self.subject._asdict()},
            "type": "Warning" if self.warning else "Normal",
            "reason": self.reason,
            "action": self.action,
            "note": self.note.encode()[:MAX_NOTE].decode(errors="ignore"),
            "eventTime": timestamp(at, "microseconds"),
            "reportingController": "heddle",
            "reportingInstance": instance[:128],
        }
        return Post(EVENTS.path(namespace=self.subject.namespace or "default"), body)
