"""On Windows, some releases joined the names of HDF5 groups with backslashes. Elsewhere no Keras
finds those groups, so it is given a copy in which they are renamed."""

import io
import os
import zipfile
from pathlib import Path
from typing import Optional

_WEIGHTS = "model.weights.h5"


def write_renamed(path: str, copy: str) -> bool:
    """Write the copy of a `.keras` or `.weights.h5` file if it needs one, and say whether."""
    if os.sep == "\\" or os.path.isdir(path):
        return False
    if copy.endswith(".h5"):
        weights = _renamed(Path(path).read_bytes())
        if weights:
            Path(copy).write_bytes(weights)
        return bool(weights)
    with zipfile.ZipFile(path) as old:
        weights = _renamed(old.read(_WEIGHTS)) if _WEIGHTS in old.namelist() else None
        if not weights:
            return False
        with zipfile.ZipFile(copy, "w") as new:
            new.writestr(_WEIGHTS, weights)
            for name in "config.json", "metadata.json":
                new.writestr(name, old.read(name))
    return True


def _renamed(weights: bytes) -> Optional[bytes]:
    import h5py

    buffer = io.BytesIO(weights)
    names = []  # type: list
    with h5py.File(buffer, "r") as file:
        file.visit(names.append)
    names = [name for name in names if "\\" in name]
    if not names:
        return None
    with h5py.File(buffer, "r+") as file:
        for name in names:
            if isinstance(file[name], h5py.Group):
                file.require_group(name.replace("\\", "/"))
            else:
                file.move(name, name.replace("\\", "/"))
    return buffer.getvalue()
