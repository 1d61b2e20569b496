"""heddle run, heddle webhook and heddle uninstall"""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from heddle.cli.common import Address, config_option, connection, load_config, plain_errors, printable, serve

if TYPE_CHECKING:
    from heddle.api.config import Config
    from heddle.controllers.probes import Health
    from heddle.kube.credentials import Credentials

_http_option = click.option("--http", type=Address(), help="Serve /healthz, /readyz and /metrics here.")
_log_option = click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info", show_default=True
)


def _at_home(config: "Config", credentials: "Credentials") -> tuple["Config", str]:
    """The namespace for Heddle's own objects. In a cluster, that one is exempt."""
    from heddle.model import names

    if not credentials.in_cluster:
        return config, names.HOME
    return config.model_copy(
        update={"exempt_namespaces": [*config.exempt_namespaces, credentials.namespace]}
    ), credentials.namespace


def _probing(health: "Health", http: tuple[str | None, int] | None) -> contextlib.AbstractAsyncContextManager[object]:
    from heddle.controllers.listening import listening
    from heddle.controllers.probes import probes

    return listening(probes(health), *http) if http else contextlib.nullcontext()


@click.command()
@connection
@config_option
@click.option(
    "--webhook-url", metavar="URL", help="Serve admission at this https URL, and have the API server call it."
)
@click.option(
    "--webhook-service", metavar="NAME", help="In a cluster: have it call this Service, of `heddle webhook` pods."
)
@click.option(
    "--owner", metavar="CLUSTERROLE", help="In a cluster: the objects that Heddle writes go with this ClusterRole."
)
@_http_option
@click.option("--no-leader-elect", is_flag=True, help="Do not take the Lease. Never run two this way.")
@_log_option
def run(
    kubeconfig: str | None,
    context: str | None,
    config: Path | None,
    webhook_url: str | None,
    webhook_service: str | None,
    owner: str | None,
    http: tuple[str | None, int] | None,
    no_leader_elect: bool,
    log_level: str,
) -> None:
    """Run the operator: label and taint nodes, schedule pods, evict on time.

    \b
    Examples:
      heddle run
      heddle run --webhook-url https://127.0.0.1:9443 --config profiles.yaml
    """
    from yarl import URL

    from heddle.cli import logs
    from heddle.controllers.admission_config import Installation
    from heddle.controllers.metrics import count_fault
    from heddle.controllers.operator import operate
    from heddle.controllers.probes import Health
    from heddle.engine.engine import Engine
    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials
    from heddle.kube.lease import Lease
    from heddle.model.faults import Faults

    try:
        url = URL(webhook_url) if webhook_url else None
        if url and (url.scheme != "https" or not url.host or url.query or url.user or url.fragment or webhook_service):
            raise ValueError("it must look like https://HOST:PORT, and cannot go with --webhook-service")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--webhook-url") from error
    given, health = load_config(config), Health()
    logs.configure(log_level)

    async def main() -> None:
        async with Client(Credentials(kubeconfig, context)) as client, _probing(health, http):
            settings, namespace = _at_home(given, client.credentials)
            lease = None if no_leader_elect else Lease(client)
            await operate(
                client,
                lambda: Engine(settings, faults=Faults(count_fault)),
                Installation(namespace, url, webhook_service, owner),
                lease,
                health,
            )

    with plain_errors():
        serve(main())


@click.command()
@connection
@config_option
@click.option("--listen", type=Address(), default=":9443", show_default=True, help="Serve admission here.")
@_http_option
@_log_option
def webhook(
    kubeconfig: str | None,
    context: str | None,
    config: Path | None,
    listen: tuple[str | None, int],
    http: tuple[str | None, int] | None,
    log_level: str,
) -> None:
    """Serve admission alone, with the certificate of an operator that has --webhook-service.

    \b
    Example, as the chart runs it:
      heddle webhook --config /etc/heddle/config.yaml --http :8080
    """
    from heddle.cli import logs
    from heddle.controllers.admitter import admit
    from heddle.controllers.metrics import count_fault
    from heddle.controllers.probes import Health
    from heddle.engine.engine import Engine
    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials
    from heddle.model.faults import Faults

    given, health = load_config(config), Health()
    logs.configure(log_level)

    async def main() -> None:
        async with Client(Credentials(kubeconfig, context)) as client, _probing(health, http):
            settings, namespace = _at_home(given, client.credentials)
            await admit(client, Engine(settings, faults=Faults(count_fault)), namespace, listen, health)

    with plain_errors():
        serve(main())


@click.command()
@connection
@click.option("--dry-run", is_flag=True, help="Only say what would be done.")
def uninstall(kubeconfig: str | None, context: str | None, dry_run: bool) -> None:
    """With no operator running: remove the webhook, then Heddle's labels and taints, and list stranded pods.

    Your Partitions, Queues and other resources stay.

    \b
    Example:
      heddle uninstall --dry-run
    """
    from heddle.controllers import uninstaller
    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials

    async def main() -> None:
        async with Client(Credentials(kubeconfig, context)) as client:
            async for line in uninstaller.uninstall(client, dry_run=dry_run):
                click.echo(printable(line) + (" (dry run)" if dry_run else ""))

    with plain_errors():
        serve(main())
