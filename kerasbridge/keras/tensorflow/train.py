"""Finding checkpoints."""

import codecs
import os
import re

from kerasbridge import limits
from kerasbridge.keras.optimizers import Optimizer
from kerasbridge.keras.unsupported import fallback


def latest_checkpoint(
    checkpoint_dir: str | os.PathLike[str], latest_filename: str | None = None
) -> str | None:
    try:
        with open(os.path.join(checkpoint_dir, latest_filename or "checkpoint"), "rb") as file:
            found = re.search(rb'(?m)^model_checkpoint_path: "(.*)"', file.read(limits.MIB))
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not found:
        return None
    # Protobuf's text format escapes as Python's bytes do.
    name = os.fsdecode(codecs.decode(found[1], "unicode_escape").encode("latin-1"))
    # The path may be one on the machine that trained the model, and is never followed.
    prefix = os.path.join(checkpoint_dir, re.split(r"[/\\]", name)[-1])
    return prefix if os.path.exists(f"{prefix}.index") else None


AdadeltaOptimizer = AdagradOptimizer = AdamOptimizer = Optimizer
GradientDescentOptimizer = MomentumOptimizer = RMSPropOptimizer = Optimizer

__getattr__ = fallback(__name__)
