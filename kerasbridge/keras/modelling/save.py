"""`save` and `save_weights`, whole or not at all."""

import os
from pathlib import Path
from typing import Any

from kerasbridge.errors import NotSupportedError
from kerasbridge.targets import export

_EXPORTS = {".keras": "keras", ".safetensors": "fused"}


def save(model: Any, filepath: str | os.PathLike[str], **options: Any) -> None:
    path = Path(filepath)
    if path.suffix not in _EXPORTS or options:
        raise NotSupportedError(f"Cannot save {path}; use a name that ends in .keras.")
    export(model.engine.graph, path, _EXPORTS[path.suffix])


save_weights = save
