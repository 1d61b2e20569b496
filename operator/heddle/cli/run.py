"""heddle run"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from heddle.cli.common import connection, plain_errors, serve

if TYPE_CHECKING:
    from heddle.engine.engine import Engine


def load_engine(path: Path | None) -> "Engine":
    import yaml

    from heddle.api.config import Config
    from heddle.api.schema import explain
    from heddle.engine.engine import Engine

    try:
        return Engine(Config.model_validate((yaml.safe_load(path.read_bytes()) if path else None) or {}))
    except yaml.YAMLError as error:
        raise click.ClickException(f"{path}: {' '.join(str(error).split())}") from error
    except ValueError as error:
        raise click.ClickException(f"{path}: {explain(error)}") from error


@click.command()
@connection
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Profiles and settings.")
@click.option(
    "--webhook-url", metavar="URL", help="Serve admission at this https URL, and have the API server call it."
)
@click.option("--no-leader-elect", is_flag=True, help="Do not take the Lease. Never run two this way.")
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info", show_default=True
)
def run(
    kubeconfig: str | None,
    context: str | None,
    config: Path | None,
    webhook_url: str | None,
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
    from heddle.controllers.operator import Operator
    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials

    try:
        url = URL(webhook_url) if webhook_url else None
        if url and (url.scheme != "https" or not url.host or url.query or url.user or url.fragment):
            raise ValueError("it must look like https://HOST:PORT")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--webhook-url") from error
    engine = load_engine(config)
    logs.configure(log_level)

    async def operate() -> None:
        async with Client(Credentials(kubeconfig, context)) as client:
            await Operator(client, engine, webhook_url=url, elect=not no_leader_elect).run()

    with plain_errors():
        serve(operate())
