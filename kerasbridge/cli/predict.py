import sys
from pathlib import Path

import click

from kerasbridge.cli.process import keep_freed_memory
from kerasbridge.cli.shared import PATH, progress_bar, takes_model
from kerasbridge.data import predict_files
from kerasbridge.sources import Source
from reference_engine import Model


@click.command()
@takes_model
@click.argument("inputs", metavar="INPUT...", type=PATH, nargs=-1, required=True)
@click.option(
    "--window", type=click.IntRange(1), metavar="N", help="Slide N steps over one series."
)
@click.option("-o", "--out", type=PATH, metavar="OUT", help=".npy, .npz or .csv. Default: print.")
def predict(source: Source, inputs: tuple[Path, ...], window: int | None, out: Path | None) -> None:
    """Run MODEL on one .npy or .csv for each input, or one .npz for all.

    \b
    Examples:
      kerasbridge predict model.h5 x.npy -o y.npy
      kerasbridge predict model.h5 series.csv --window 24
    """
    model = Model(source.graph())
    keep_freed_memory()
    rows_on_screen = out is None and sys.stdout.isatty()  # a bar would draw over them
    with progress_bar("Predicting", not rows_on_screen) as progress:
        predict_files(model, inputs, out, window, source.files, progress)
