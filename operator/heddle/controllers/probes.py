"""/healthz, /readyz and /metrics."""

import time
from dataclasses import dataclass, field

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from heddle.controllers import metrics
from heddle.kube.watch import Watch

STUCK_AFTER = 120.0


@dataclass
class Health:
    ready: bool = False
    watches: list[Watch] = field(default_factory=list)
    beats: dict[str, float] = field(default_factory=dict)  # when each loop last came round

    def stuck(self, now: float) -> list[str]:
        """A watch that keeps trying an API server which is down is not stuck."""
        last = self.beats | {f"the watch of {watch.name}": watch.active_at for watch in self.watches}
        return [name for name, moment in last.items() if now - moment > STUCK_AFTER]


def probes(health: Health) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        stuck = health.stuck(time.monotonic())
        return web.Response(status=500, text=f"stuck: {', '.join(stuck)}\n") if stuck else web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok\n") if health.ready else web.Response(status=503, text="still listing the cluster\n")
        )

    async def measures(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.REGISTRY), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", measures)])
    return app
