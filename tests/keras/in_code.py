"""Building the test suite's models through `kerasbridge.keras`, as a program would."""

import importlib

import numpy as np

from kerasbridge import ConversionError, keras
from kerasbridge.keras import release
from kerasbridge.keras.modelling.state import reset_uids
from tests.cases import Writer, arranged, flat


class Ours(Writer):
    """Stands in for a real `Writer`. Its models have no weights until they are loaded."""

    def __init__(self, generation, version):
        self.module, self.generation, self.version = keras, generation, version

    def __getattr__(self, name):
        is_layer = name in keras.layers.__all__
        return getattr(keras.layers if is_layer else keras, name)

    @property
    def tf(self):
        return importlib.import_module("kerasbridge.keras.tensorflow")

    def build(self, case):
        reset_uids()
        assemble = self._sequential if case.layers else self._functional
        return case.whole(self) if case.whole else assemble(case)

    def run(self, case, model, inputs):
        calls = [model.predict(arranged(case, inputs)) for _ in range(1 + case.stateful)]
        return list(map(np.asarray, flat(calls)))


def start_program(monkeypatch, version=None):
    """The state of a new process, with `version` as --keras-version."""
    for name, value in {"stated": None, "has_weights": False, "_assumed": {}}.items():
        monkeypatch.setattr(release, name, value)
    monkeypatch.setattr(release, "_writer", release.writer_named("3.16"))
    if version:
        release.choose(version)


def as_a_user(monkeypatch, program, version):
    """The program's result, and whether it had to be told the version."""
    start_program(monkeypatch)
    try:
        return program(), False
    except ConversionError as error:
        if "--keras-version" not in str(error):
            raise
    start_program(monkeypatch, version)
    return program(), True
