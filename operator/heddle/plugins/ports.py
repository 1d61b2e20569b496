"""Two pods on a node cannot take the same host port."""

from heddle.cluster.marks import PortUse
from heddle.framework import Plugin, Rejections, reasons
from heddle.framework.cycle import CycleState
from heddle.model.requests import ANY_ADDRESS


class NodePorts(Plugin):
    def filter(self, cycle: CycleState) -> Rejections:
        for port in cycle.pod.footprint.host_ports:
            for address in (None,) if port.address == ANY_ADDRESS else (port.address, ANY_ADDRESS):
                taken = cycle.cluster.counts.marked(PortUse(port.port, port.protocol, address))
                yield reasons.PORT_TAKEN.of(port.port), taken > 0
