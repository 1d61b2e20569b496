"""heddle crds"""

import click


@click.command()
def crds() -> None:
    """Print the CustomResourceDefinitions.

    \b
    Example:
      heddle crds | kubectl apply -f -
    """
    import yaml

    from heddle.api.crds import definition
    from heddle.api.kinds import KINDS

    click.echo(yaml.safe_dump_all(map(definition, KINDS), sort_keys=False), nl=False)
