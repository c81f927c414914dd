"""`model.rs` under rustc, against stand-ins that have the signatures of RustyML and ndarray.

The stand-in for `predict` prints its input and returns the numbers in a file, so these tests run
the generated check as well.
"""

import os
import shutil
import subprocess

import numpy as np
import pytest

import kerasbridge
from reference_engine import (
    GRU,
    LSTM,
    Activation,
    Dense,
    Flatten,
    Model,
    RepeatVector,
    Sequential,
    ops,
)
from tests.corpus import needs_shared
from tests.exporters.rustyml_samples import exportable, in_engine, sample
from tests.exporters.test_rustyml import activate, conv

pytestmark = pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is absent")

NDARRAY = """
pub struct ArrayD<T>(Vec<usize>, pub Vec<T>);
pub struct IxDyn<'a>(pub &'a [usize]);
impl<T> ArrayD<T> {
    pub fn from_shape_vec(shape: IxDyn, values: Vec<T>) -> Result<Self, std::fmt::Error> {
        assert_eq!(shape.0.iter().product::<usize>(), values.len());
        Ok(ArrayD(shape.0.to_vec(), values))
    }
    pub fn shape(&self) -> &[usize] { &self.0 }
    pub fn iter(&self) -> std::slice::Iter<'_, T> { self.1.iter() }
}
"""
RUSTYML = """
pub mod prelude {
    use ndarray::{ArrayD, IxDyn};
    type Made<T> = Result<T, std::fmt::Error>;
    pub enum Activation {
        Linear, ReLU, Sigmoid, Tanh, Softmax, SELU, Softplus, Softsign, Exponential, HardSigmoid,
        LeakyReLU { negative_slope: f32 }, ELU { alpha: f32 },
    }
    pub enum PaddingType { Same }
    pub trait Layer {}
    macro_rules! layers { ($($name:ident($($kind:ty),*))*) => { $(
        pub struct $name;
        impl Layer for $name {}
        impl $name { pub fn new($(_: $kind),*) -> Made<Self> { Ok($name) } }
    )* } }
    layers! {
        Dense(usize, usize, Activation) SimpleRNN(usize, usize, Activation)
        LSTM(usize, usize, Activation) GRU(usize, usize, Activation) Embedding(usize, usize)
        Conv1D(usize, usize, Vec<usize>, usize, Activation) MaxPooling1D(usize, Vec<usize>)
        BatchNormalization(Vec<usize>, f32, f32) LayerNormalization(Vec<usize>, f32)
        PReLU(Vec<usize>, f32) Dropout(f32, Vec<usize>) Flatten(Vec<usize>) Reshape(Vec<isize>)
        RepeatVector(usize)
    }
    impl Conv1D { pub fn with_padding(self, _: PaddingType) -> Self { self } }
    pub struct Softmax;
    impl Layer for Softmax {}
    impl Softmax { pub fn new() -> Self { Softmax } }
    pub struct Sequential;
    fn numbers<T: std::str::FromStr>(name: &str) -> Vec<T> {
        let text = std::fs::read_to_string(name).unwrap();
        text.split_whitespace().map(|word| word.parse().ok().unwrap()).collect()
    }
    impl Sequential {
        pub fn new() -> Self { Sequential }
        pub fn add<L: Layer>(&mut self, _: L) -> &mut Self { self }
        pub fn load_from_path(&mut self, path: &str) -> std::io::Result<()> {
            std::fs::read(path).map(drop)
        }
        pub fn predict(&self, x: &ArrayD<f32>) -> Made<ArrayD<f32>> {
            println!("{:?}\\n{:?}", x.shape(), x.1);
            ArrayD::from_shape_vec(IxDyn(&numbers("shape.txt")), numbers("output.txt"))
        }
    }
}
"""


def rustc(folder, libraries, *arguments):
    command = ["rustc", "--edition=2021", "-L", libraries, *arguments]
    environment = os.environ | {"CARGO_MANIFEST_DIR": str(folder)}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def compile_export(tmp_path_factory):
    libraries = tmp_path_factory.mktemp("crates")
    externs = []
    for name, text in {"ndarray": NDARRAY, "rustyml": RUSTYML}.items():
        (libraries / f"{name}.rs").write_text(text)
        rustc(libraries, libraries, "--crate-type=lib", *externs, f"{name}.rs")
        externs += ["--extern", name]

    def compile_export(model, tmp_path, *options):
        folder = kerasbridge.convert(model, tmp_path / "out", to="rustyml")
        rustc(folder, libraries, "-Dwarnings", *externs, *options, "model.rs")
        return folder

    return compile_export


def run(folder, output):
    np.savetxt(folder / "shape.txt", output.shape, "%d")
    np.savetxt(folder / "output.txt", output.ravel())
    return subprocess.run([folder / "model"], cwd=folder, capture_output=True, text=True)


@needs_shared
@exportable
def test_samples_have_the_right_types(name, compile_export, tmp_path):
    compile_export(in_engine(sample(name)), tmp_path, "--emit=metadata")


MODELS = {
    "floats": lambda: Sequential(
        [
            *(conv(2, 3, padding="same"), ops.Reshape((None, 3, 6), (0,)), activate("tanh")),
            *(Flatten(), ops.Dropout(0.5), RepeatVector(2), GRU(18, 4)),
            Dense(4, 70, Activation("leaky_relu", 1e-7)),
        ],
        input_shape=(6, 2),
    ),
    "ids": lambda: Sequential([ops.Embedding(74, 3), LSTM(3, 2), activate("softmax")]),
}


@pytest.mark.parametrize("name", MODELS)
def test_check_passes_the_engines_output_and_no_other(name, compile_export, tmp_path):
    model = MODELS[name]()
    folder = compile_export(model, tmp_path)
    shape, values = (
        line.strip("[]").split(",") for line in run(folder, np.zeros(1)).stdout.splitlines()
    )
    x = np.float32(values).reshape([int(size) for size in shape])
    y = Model(model.graph, "numpy").predict(x)
    assert len(np.unique(x)) > 10
    assert run(folder, y).returncode == 0
    for wrong in (y + 1e-2, y * np.nan, y[:1]):
        assert run(folder, wrong).returncode == 1


def test_layer_names_stay_comments(compile_export, tmp_path):
    model = Sequential()
    for name in ['a"\ncompile_error!("x");', "*/ fn", "/\r!", "\u202e{}\\"]:
        model.add(Dense(2, 2), name)
    compile_export(model, tmp_path, "--emit=metadata")
