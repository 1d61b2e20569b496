"""What a pod's own metadata says about the application that it is part of."""

from functools import lru_cache

from heddle.model.pod import Pod
from heddle.model.wire import SHARING

# Labels that name an application across several owners.
_APP_LABELS = ("spark-app-selector", "jobset.sigs.k8s.io/jobset-name")


def labelled_app(pod: Pod) -> str | None:
    for label in _APP_LABELS:
        if label in pod.labels:
            return pod.labels[label]
    return None


def implied_app(pod: Pod) -> str:
    """Its Spark application or top owner. Empty for a pod that is an application by itself."""
    if app := labelled_app(pod):
        return app
    if pod.owner is None or pod.static:
        return ""
    if pod.owner.kind == "ReplicaSet" and "pod-template-hash" in pod.labels:
        return pod.owner.name.removesuffix(f"-{pod.labels['pod-template-hash']}")  # its Deployment
    return pod.owner.name


@lru_cache(maxsize=SHARING)
def split_tags(text: str) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, map(str.strip, text.split(","))))))
