"""The Keras code that the user has named, run under the real Keras. No other code is."""

import importlib
import importlib.util
import os
import runpy
import sys
from contextlib import contextmanager
from functools import reduce
from types import ModuleType
from typing import Iterator

from .tensors import Model

_SPELLINGS = ("keras", "tf_keras", "tensorflow.keras", "kerasbridge.keras")


class UserCode:
    """`code` has the `sources` that `--custom` names, the `folders` that they import from, the
    user's working `directory`, and as `references` the module and name of each custom object."""

    def __init__(self, keras: ModuleType, code: dict) -> None:
        self.keras, self.code = keras, code
        sys.path += code["folders"]
        _install(keras)

    def objects(self, names: list) -> dict:
        """The classes and functions of these names, which the parent has found in the same code."""
        found = {}  # type: dict
        with self._in_directory():
            for source in self.code["sources"]:
                variables = _variables(source)
                named = variables.get("custom_objects")
                found.update(variables, **(named if isinstance(named, dict) else {}))
            for name, (module, path) in self.code["references"].items():
                found[name] = reduce(getattr, path.split("."), importlib.import_module(module))
        found = dict(getattr(self.keras.utils, "get_custom_objects", dict)(), **found)
        return {name: found[name] for name in names if name in found}

    def model(self, path: str, function: str) -> Model:
        """The file's `model`, or what its function builds."""
        with self._in_directory():
            variables = _variables(path)
            return variables[function]() if function else variables["model"]

    @contextmanager
    def _in_directory(self) -> Iterator[None]:
        scratch = os.getcwd()
        os.chdir(self.code["directory"])
        try:
            yield
        finally:
            os.chdir(scratch)


def _variables(source: str) -> dict:
    if source.endswith(".py"):
        return runpy.run_path(source, run_name="user_code")
    return vars(importlib.import_module(source))


def _install(keras: ModuleType) -> None:
    """However the code imports Keras, it gets the one that judges, as under `kerasbridge run`."""
    own = keras.__name__, keras.layers.Layer.__module__.partition(".")[0]
    if not importlib.util.find_spec("kerasbridge"):
        sys.modules["kerasbridge"] = ModuleType("kerasbridge")
    for name in _SPELLINGS:
        if name not in own:
            _alias(name, keras, 3)
            package = sys.modules.get(name.rpartition(".")[0])
            if package:
                package.keras = keras  # type: ignore[attr-defined]
    keras.install = lambda: None  # type: ignore[attr-defined]


def _alias(name: str, module: ModuleType, depth: int) -> None:
    sys.modules[name] = module
    for key, inner in list(vars(module).items()) if depth else ():
        if isinstance(inner, ModuleType) and key != "src" and not key.startswith("_"):
            _alias("{}.{}".format(name, key), inner, depth - 1)
