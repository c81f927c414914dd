import json

import click

from kerasbridge import inspection
from kerasbridge.cli.shared import takes_model
from kerasbridge.sources import Source


@click.command()
@takes_model
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(source: Source, as_json: bool) -> None:
    """Show MODEL's writer, layers and shapes, and what blocks its conversion.

    \b
    Example:
      kerasbridge inspect model.h5
    """
    facts = inspection.inspect(source)
    click.echo(json.dumps(facts, indent=2) if as_json else inspection.as_text(facts))
