"""heddle agent"""

from pathlib import Path

import click

from heddle.cli.common import connection, plain_errors, serve


@click.command()
@connection
@click.option("--node", required=True, envvar="NODE_NAME", show_envvar=True, help="The node that this agent runs on.")
@click.option(
    "--script", "scripts", multiple=True, type=click.Path(path_type=Path), help="A program that prints attributes."
)
@click.option("--file", "files", multiple=True, type=click.Path(path_type=Path), help="A file that holds attributes.")
@click.option("--interval", type=click.FloatRange(min=0.1), default=60, show_default=True, help="Seconds between runs.")
@click.option(
    "--timeout", type=click.FloatRange(min=0.1), default=30, show_default=True, help="Seconds that a run may take."
)
@click.option("--once", is_flag=True, help="Report once and exit, with status 1 if a provider failed.")
def agent(
    kubeconfig: str | None,
    context: str | None,
    node: str,
    scripts: tuple[Path, ...],
    files: tuple[Path, ...],
    interval: float,
    timeout: float,
    once: bool,
) -> None:
    """Report this node's attributes as labels node.heddle.dev/NAME.

    \b
    Each line of a script's output or of a file is one of:
      name=value
      NODE_ATTRIBUTE:name,STRING,value
      a,STRING,x:b,STRING,y

    \b
    Example:
      heddle agent --node gpu-1 --script ./attributes.sh --once
    """
    if not (scripts or files):
        raise click.UsageError("give at least one --script or --file")
    from heddle.agent.providers import File, Provider, Script
    from heddle.agent.reporter import Reporter
    from heddle.cli import logs
    from heddle.kube.client import Client
    from heddle.kube.credentials import Credentials

    logs.configure()
    providers: list[Provider] = [*map(File, files), *map(Script, scripts)]

    async def report() -> None:
        async with Client(Credentials(kubeconfig, context)) as client:
            reporter = Reporter(client, node, providers, timeout)
            if not once:
                await reporter.run(interval)
            elif await reporter.report():
                raise click.exceptions.Exit(1)

    with plain_errors():
        serve(report())
