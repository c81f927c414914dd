"""Programs in a process of their own, since the suite has the real Keras imported."""

import os
import subprocess
import sys
from textwrap import dedent

from tests.corpus import ROOT

RUN = ["-m", "kerasbridge", "run"]


def python(folder, *arguments, **options):
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "KERAS_HOME": str(folder)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, **options
    )


def output_of(folder, source, *options):
    """What `source` prints under `kerasbridge run`."""
    (folder / "program.py").write_text(dedent(source))
    done = python(folder, *RUN, *options, "program.py")
    assert done.returncode == 0, done.stderr
    return done.stdout
