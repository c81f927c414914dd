"""The worker runs in the user's environment, which may be as old as Keras 1."""

import ast
from pathlib import Path

from kerasbridge.verify import worker


def test_it_has_the_syntax_of_python_3_5():
    files = list(Path(worker.__file__).parent.glob("*.py"))
    assert files
    for file in files:
        ast.parse(file.read_text("utf-8"), file.name, feature_version=(3, 5))
