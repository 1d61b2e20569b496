"""The `heddle` program. Each command imports what it needs when it runs, so that --help is instant."""

import sys

import click
from click.shell_completion import get_completion_class

from heddle.cli import agent, crds, imports, plan, run, sandbox, status, why
from heddle.cli.common import connection
from heddle.cli.read_only import namespace_option

# The API server takes JSON that is nested 10,000 deep, and decoding takes a frame for each level, even to skip it.
_RECURSION_LIMIT = 11_000


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="heddle-operator", message="heddle %(version)s")
@connection
@namespace_option
@click.pass_context
def main(ctx: click.Context, /, **flags: str | None) -> None:
    """Node partitions, attributes, queues and placement constraints for Kubernetes.

    \b
    Examples:
      heddle plan -f cluster/
      heddle why train-0 -n research
    """
    sys.setrecursionlimit(_RECURSION_LIMIT)
    # As with kubectl, these may come before the command or after it.
    ctx.default_map = {ctx.invoked_subcommand or "": {name: value for name, value in flags.items() if value}}


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell.

    \b
    Example:
      source <(heddle completion bash)
    """
    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(main, {}, "heddle", "_HEDDLE_COMPLETE").source())


_OPERATING = (run.run, run.webhook, run.uninstall, agent.agent, crds.crds, sandbox.sandbox, imports.imports)
for command in (*_OPERATING, plan.plan, plan.validate, plan.snapshot, why.why, status.status, status.dashboard):
    main.add_command(command)
