"""The text of `model.rs` and `Cargo.toml`."""

import textwrap

from kerasbridge.targets.origin import APPROXIMATE, is_approximate
from kerasbridge.targets.rustyml.known_answer import KnownAnswer
from kerasbridge.targets.rustyml.layers import RustLayer, Stack, literal
from reference_engine.utils.text import printable

CARGO_TOML = """\
[package]
name = "model"
version = "0.1.0"
edition = "2021"
rust-version = "1.89"

[[bin]]
name = "model"
path = "model.rs"

[dependencies]
# Later versions have other constructors, and refuse the format of weights.bin.
rustyml = { version = "=0.15.0", default-features = false, features = ["neural_network"] }
ndarray = "0.17"
"""


def model_rs(stack: Stack, answer: KnownAnswer) -> str:
    """The text of `model.rs`."""
    accepted = ", ".join(["batch", *(str(size or "any length") for size in stack.input_shape)])
    samples = textwrap.fill(
        " ".join(f"{literal(value)}," for value in answer.samples),
        width=100,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
    )
    layers = "\n".join(map(_addition, stack.layers))
    remark = f"//! {APPROXIMATE}\n" if is_approximate(stack.graph) else ""
    return f"""\
//! A model for RustyML 0.15.0, written by kerasbridge. `cargo run --release` checks it.
{remark}//!
//! `predict` takes an `ArrayD<f32>` of shape ({accepted}).

use ndarray::{{ArrayD, IxDyn}};
use rustyml::prelude::*;

type Outcome<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The layers, with untrained weights.
pub fn build() -> Outcome<Sequential> {{
    let mut model = Sequential::new();
{layers}
    Ok(model)
}}

/// The trained model. The file records no activations or strides, so RustyML cannot tell whether
/// it belongs to `build`; a known input and output can.
pub fn load(path: &str) -> Outcome<Sequential> {{
    let mut model = build()?;
    model.load_from_path(path)?;
    check(&model.predict(&known_input()?)?)?;
    Ok(model)
}}

fn main() -> Outcome<()> {{
    load(concat!(env!("CARGO_MANIFEST_DIR"), "/weights.bin"))?;
    println!("The model gives the known output.");
    Ok(())
}}

const INPUT_SHAPE: &[usize] = &{list(answer.input_shape)};
const OUTPUT_SHAPE: &[usize] = &{list(answer.output_shape)};
const TOLERANCE: f32 = {answer.tolerance:.1e};
const STRIDE: usize = {answer.stride};
/// The output for `known_input`, in row-major order and in steps of `STRIDE`.
const EXPECTED: &[f32] = &[
{samples}
];

fn known_input() -> Outcome<ArrayD<f32>> {{
    let count: usize = INPUT_SHAPE.iter().product();
    let values = (0..count).map(|i| {answer.formula});
    Ok(ArrayD::from_shape_vec(IxDyn(INPUT_SHAPE), values.collect())?)
}}

fn check(output: &ArrayD<f32>) -> Outcome<()> {{
    if output.shape() != OUTPUT_SHAPE {{
        return Err(format!("the output has shape {{:?}}", output.shape()).into());
    }}
    for (actual, expected) in output.iter().step_by(STRIDE).zip(EXPECTED) {{
        if actual.is_nan() || (actual - expected).abs() > TOLERANCE {{
            return Err(format!("the model gives {{actual}} in place of {{expected}}").into());
        }}
    }}
    Ok(())
}}
"""


def _addition(layer: RustLayer) -> str:
    # A line comment ends only at a line break, which `printable` spells out.
    return f"    model.add({layer.constructor}); // {printable(layer.label)}"
