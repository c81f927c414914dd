import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from kerasbridge.cli.shared import PATH, REFUSALS, SeveralInputs, progress_bar, reason, takes_model
from kerasbridge.errors import ConversionError
from kerasbridge.output import check_name, checked_target, new_file
from kerasbridge.sources import Source
from kerasbridge.verify import Result, reports
from kerasbridge.verify import verify as run_verification


class _Reports:
    """The files that a result goes to. CI reads them even after a failure, so an earlier run's
    result must never be left in them."""

    def __init__(self, model: str, junit: Path | None, report: Path | None, as_json: bool) -> None:
        self.model, self.as_json = model, as_json
        pairs = (junit, reports.as_junit), (report, reports.as_html)
        self.files: dict[Path, Callable[[Result], str]] = {path: f for path, f in pairs if path}

    def claim(self, protected: Sequence[Path]) -> None:
        """Leave an error in each file until there is a verdict, in case the process is killed."""
        for path in self.files:
            checked_target(path, protected)
            self._write(path, self._error("The verification did not finish."))

    def publish(self, result: Result) -> None:
        for path in self.files:
            self._write(path, result)
        if self.as_json:
            click.echo(reports.as_json(result))

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            result = self._error(_text(error))
            for path in self.files:
                # A name that `claim` has not accepted may be that of an input.
                with suppress(ConversionError, OSError):
                    if not path.exists() or reports.is_report(path):
                        self._write(path, result)
            if self.as_json:
                click.echo(reports.as_json(result))
            raise

    def _error(self, message: str) -> Result:
        return Result(self.model, None, "", "not verified", message)

    def _write(self, path: Path, result: Result) -> None:
        check_name(path, ".xml" if self.files[path] is reports.as_junit else ".html")
        with new_file(path) as temporary:
            temporary.write_text(self.files[path](result), "utf-8")


def _text(error: Exception) -> str:
    if isinstance(error, click.UsageError):
        return error.format_message()
    return reason(error) if isinstance(error, REFUSALS) else f"kerasbridge failed: {error!r}"


class _Command(SeveralInputs):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Report wrong usage too, in whichever files the other arguments name."""
        try:
            return super().parse_args(ctx, args)
        except click.UsageError:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            super().parse_args(lenient, args)
            given = lenient.params
            model = str(given["model"] or "none")
            outlets = _Reports(model, given["junit"], given["report"], given["print_json"])
            with outlets.reporting_errors():
                raise

    def invoke(self, ctx: click.Context) -> object:
        """Python would end a crash with status 1, which here means that outputs differ."""
        try:
            return super().invoke(ctx)
        except (click.ClickException, OSError):
            raise
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            sys.exit(2)


@click.command(cls=_Command)
@takes_model
@click.argument("converted", type=PATH, required=False)
@click.option(
    "--input", "inputs", type=PATH, multiple=True, metavar="FILE...", help="Default: generated."
)
@click.option(
    "--window", type=click.IntRange(1), metavar="N", help="Slide N steps over the --input series."
)
@click.option("--expect", type=PATH, metavar="FILE", help="Known outputs, in place of Keras.")
@click.option("--python", type=PATH, help="The interpreter that has the writer's Keras.")
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help="Relative to each column's scale. Default: 2e-5 for a layer, 1e-4 for an output.",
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
    window: int | None,
    expect: Path | None,
    python: Path | None,
    tolerance: float | None,
    print_json: bool,
    junit: Path | None,
    report: Path | None,
    record: Path | None,
    replay: Path | None,
) -> None:
    """Compare a conversion of MODEL with Keras, layer by layer, or with known outputs.

    CONVERTED is a fused file, or an ONNX, PyTorch or Keras export. Without it, MODEL is converted
    afresh. Exit status: 0 verified, 1 outputs differ, 2 not verified.

    \b
    Examples:
      kerasbridge verify model.h5 model.fused.safetensors
      kerasbridge verify model.h5 --record parity.npz
      kerasbridge verify model.h5 --replay parity.npz --junit parity.xml
      kerasbridge verify model.h5 --custom layers.py --input x.npy --expect y.npy
    """
    outlets = _Reports(str(source), junit, report, print_json)
    with outlets.reporting_errors():
        written = [path.resolve() for path in (junit, report, record) if path]
        if len(set(written)) < len(written):
            raise click.UsageError("--junit, --report and --record each need a file of their own.")
        outlets.claim([*source.files, *inputs, *filter(None, (converted, replay, expect))])
        with progress_bar("Verifying") as progress:
            result = run_verification(
                source,
                converted,
                input_files=inputs,
                window=window,
                expect=expect,
                python=python,
                record=record,
                replay=replay,
                tolerance=tolerance,
                progress=progress,
            )
        outlets.publish(result)
    if not print_json or result.exit_status == 2:
        click.echo(reports.as_text(result), err=result.exit_status == 2)
    sys.exit(result.exit_status)
