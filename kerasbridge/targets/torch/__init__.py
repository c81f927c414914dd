"""A folder for PyTorch: a `model.py` to read and fine-tune, and its `weights.safetensors`."""

from pathlib import Path

from reference_engine.ir.graph import Graph


def write(graph: Graph, path: Path) -> None:
    """Fill the folder at `path`, or raise ConversionError."""
    from kerasbridge.targets.torch.model_file import model_py
    from kerasbridge.targets.torch.weights_file import write_weights

    text, weights = model_py(graph)
    (path / "model.py").write_text(text, encoding="ascii", newline="\n")
    write_weights(weights, path / "weights.safetensors")
