"""heddle import"""

import click

from heddle.cli.common import printable

MAX_BYTES = 32 * 2**20


@click.group("import")
def imports() -> None:
    """Turn another scheduler's settings into Heddle's resources."""


@imports.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
def yarn(file: str) -> None:
    """Turn a capacity-scheduler.xml into Partitions and Queues.

    The resources go to standard output. Whatever could not be carried over is named on standard error.

    \b
    Example:
      heddle import yarn capacity-scheduler.xml > queues.yaml
    """
    import yaml

    from heddle.api.yarn import Import, read_properties

    with click.open_file(file, "rb") as source:
        xml = source.read(MAX_BYTES + 1)
    try:
        if len(xml) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        result = Import(read_properties(xml))
    except ValueError as error:
        raise click.ClickException(printable(f"{file}: {error}")) from error
    click.echo(yaml.safe_dump_all(result.resources, sort_keys=False), nl=False)
    for note in result.notes:
        click.echo(printable(note), err=True)
