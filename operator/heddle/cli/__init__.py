"""The `heddle` program. Each command imports what it needs when it runs, so that --help is instant."""

import click

from heddle.cli import agent, crds, imports, run, sandbox


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="heddle-operator", message="heddle %(version)s")
def main() -> None:
    """Node partitions, attributes, queues and placement constraints for Kubernetes."""


for command in (run.run, run.webhook, run.uninstall, agent.agent, sandbox.sandbox, crds.crds, imports.imports):
    main.add_command(command)
