import sys
from pathlib import Path

import click

from kerasbridge.cli.shared import PATH, SeveralInputs, progress_bar, takes_model
from kerasbridge.output import checked_target, new_file
from kerasbridge.sources import Source


@click.command(cls=SeveralInputs)
@takes_model
@click.argument("converted", type=PATH, required=False)
@click.option(
    "--input", "inputs", type=PATH, multiple=True, metavar="FILE...", help="Default: generated."
)
@click.option("--python", type=PATH, help="The interpreter that has the writer's Keras.")
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help="Relative to the largest value. Default: 2e-5 for a layer, 1e-4 for an output.",
)
@click.option("--json", "print_json", is_flag=True, help="Print JSON.")
@click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit XML.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Write a page with charts.")
@click.option("--record", type=PATH, metavar="FILE", help="Keep Keras' inputs and outputs.")
@click.option("--replay", type=PATH, metavar="FILE", help="Use a record, and no TensorFlow.")
def verify(
    source: Source,
    converted: Path | None,
    inputs: tuple[Path, ...],
    python: Path | None,
    tolerance: float | None,
    print_json: bool,
    junit: Path | None,
    report: Path | None,
    record: Path | None,
    replay: Path | None,
) -> None:
    """Compare a conversion of MODEL with Keras, layer by layer.

    CONVERTED is a fused file, or an ONNX, PyTorch or Keras export. Without it, MODEL is converted
    afresh. Exit status: 0 verified, 1 outputs differ, 2 not verified.

    \b
    Examples:
      kerasbridge verify model.h5 model.fused.safetensors
      kerasbridge verify model.h5 --record parity.npz
      kerasbridge verify model.h5 --replay parity.npz --junit parity.xml
    """
    from kerasbridge import verify as verifying
    from kerasbridge.verify import reports

    written = [path.resolve() for path in (junit, report, record) if path]
    if len(set(written)) < len(written):
        raise click.UsageError("--junit, --report and --record each need a file of their own.")
    protected = [*source.files, *inputs, *filter(None, (converted, replay))]
    pairs = (junit, reports.as_junit), (report, reports.as_html)
    files = {path: render for path, render in pairs if path}
    for path in files:
        checked_target(path, protected)
    with progress_bar("Verifying") as progress:
        result = verifying.verify(
            source,
            converted,
            input_files=inputs,
            python=python,
            record=record,
            replay=replay,
            tolerance=tolerance,
            progress=progress,
        )
    for path, render in files.items():
        with new_file(path) as temporary:
            temporary.write_text(render(result), "utf-8")
    if print_json:
        click.echo(reports.as_json(result))
    if not print_json or result.exit_status == 2:
        click.echo(reports.as_text(result), err=result.exit_status == 2)
    sys.exit(result.exit_status)
