import os
import shutil
import subprocess
import sys

import pytest

from tests.corpus import FIXTURES


@pytest.fixture
def run(tmp_path):
    """The real command, in a folder with two models. `options` go to `subprocess.run`."""
    for name in ("forecaster.h5", "gru_forecaster.keras"):
        shutil.copy(FIXTURES / name, tmp_path)

    def run(*arguments, status=0, python=(), env={}, **options):
        done = subprocess.run(
            [sys.executable, *python, "-m", "kerasbridge", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | env,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in (done.stderr or "")
        return done

    return run
