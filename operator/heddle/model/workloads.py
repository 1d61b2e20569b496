"""The few fields that Heddle reads from the objects which own pods."""

from heddle.model.taints import Toleration
from heddle.model.wire import Object, Record


class _TemplateSpec(Record, frozen=True):
    tolerations: tuple[Toleration, ...] = ()


class _Template(Record, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


class _DaemonSetSpec(Record, frozen=True):
    template: _Template = _Template()


class DaemonSet(Object, frozen=True):
    spec: _DaemonSetSpec
