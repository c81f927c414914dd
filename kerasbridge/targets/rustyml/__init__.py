"""A Cargo package for RustyML 0.15.0: the weights, and the Rust that rebuilds and checks them."""

from pathlib import Path

from kerasbridge.reader.containers import postcard
from kerasbridge.targets.rustyml import source
from kerasbridge.targets.rustyml.known_answer import known_answer
from kerasbridge.targets.rustyml.layers import translate
from reference_engine.ir.graph import Graph


def write(graph: Graph, path: Path) -> None:
    """Fill the folder at `path` with the package."""
    stack = translate(graph)
    rust = source.model_rs(stack, known_answer(stack))
    (path / "model.rs").write_text(rust, encoding="utf-8")
    (path / "Cargo.toml").write_text(source.CARGO_TOML, encoding="utf-8")
    postcard.write([layer.stored for layer in stack.layers], path / "weights.bin")
