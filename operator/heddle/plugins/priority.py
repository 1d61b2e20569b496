"""Higher priority first, then the older pod."""

from heddle.framework import Plugin, Pod


class PrioritySort(Plugin):
    def queue_sort(self, pod: Pod) -> tuple[int, float]:
        return -pod.spec.priority, pod.created
