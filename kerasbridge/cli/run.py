import os

import click

from kerasbridge.cli.program import Handover
from kerasbridge.errors import ConversionError
from kerasbridge.keras import installing


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--keras-version", metavar="X.Y", help="The writer, if the files do not tell.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as in python -m.")
@click.argument("argv", metavar="PROGRAM [ARG...]", nargs=-1, required=True, type=click.UNPROCESSED)
def run(keras_version: str | None, is_module: bool, argv: tuple[str, ...]) -> None:
    """Run an unchanged Keras program without TensorFlow.

    Options after PROGRAM are its own, and so is the exit status.

    \b
    Examples:
      kerasbridge run forecast.py --days 7
      kerasbridge run -m streamlit run app.py
    """
    if not is_module and not os.access(argv[0], os.R_OK):
        raise click.UsageError(f"Cannot open {argv[0]!r}.")
    try:
        installing.install(keras_version)
    except ConversionError as error:
        raise click.UsageError(str(error)) from None
    installing.owns_process = True
    raise Handover(list(argv), is_module)
