"""Each function against the real one: eagerly, traced, and as an operator node."""

import ast
import inspect
from functools import cache, reduce
from types import SimpleNamespace

import numpy as np
import pytest

import kerasbridge
from kerasbridge import keras as ours
from kerasbridge.keras import activations, backend, ops, tensorflow
from kerasbridge.keras.functions.listing import functions_by_module
from kerasbridge.keras.tensors import Tensor, unwrap, wrap
from kerasbridge.reader.lowering.operators.arguments import FIRST_OPERANDS, RENAMED
from reference_engine.ir.graph import Input
from reference_engine.ir.plan import Plan
from reference_engine.ir.shapes import BATCH, STEPS, kind_of
from reference_engine.ir.subgraphs import traced
from tests.keras import function_rows as rows
from tests.keras.function_rows import FEEDS, WEIGHTS, flat

OURS = {
    "tf": tensorflow,
    "v1": tensorflow.compat.v1,
    "K": backend,
    "ops": ops,
    "activations": activations,
}
TRACEABLE = [*rows.TENSORFLOW, *rows.BACKEND, *rows.OPS, *rows.IN_LAYERS]
RECORDED = [
    row
    for row in (*rows.TENSORFLOW, *rows.BACKEND, *rows.OPS)
    if not any(part in row for part in rows.NOT_RECORDED)
]


def evaluate(row, modules, tensors):
    return flat(eval(row, {"np": np, **modules, **WEIGHTS, **tensors}))


def feeds_of(row):
    names = {node.id for node in ast.walk(ast.parse(row)) if isinstance(node, ast.Name)}
    return {name: array for name, array in FEEDS.items() if name in names}


@cache
def real():
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")
    tf_keras = pytest.importorskip("tf_keras")
    modules = {"tf": tf, "v1": tf.compat.v1, "ops": keras.ops}
    modules["activations"] = keras.activations
    modules["K"] = SimpleNamespace(**vars(tf_keras.src.backend))
    modules["K"].standardize_dtype = keras.backend.standardize_dtype
    modules["K"].is_tensor = tf.is_tensor  # Keras 2.2 had it
    return SimpleNamespace(modules=modules, tf=tf, keras=keras, tf_keras=tf_keras)


@cache
def expected(row):
    tensors = {name: real().tf.constant(array) for name, array in FEEDS.items()}
    return [np.asarray(y) for y in evaluate(row, real().modules, tensors)]


def assert_same(results, wanted):
    assert [np.shape(y) for y in results] == [y.shape for y in wanted]
    for y, want in zip(results, wanted, strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(y, want, rtol=1e-5, atol=2e-6)
        else:
            np.testing.assert_array_equal(y, want)


def trace(row):
    """The row's results from a graph whose batch and steps are free."""
    feeds = feeds_of(row)

    def free(array):
        return (BATCH, *(STEPS if n == 4 else n for n in array.shape[1:]))

    def function(*tensors):
        return unwrap(evaluate(row, OURS, dict(zip(feeds, wrap(tensors), strict=True))))

    inputs = [Input(name, free(array), kind_of(array)) for name, array in feeds.items()]
    graph = traced(function, inputs, "float32")
    arrays = [a.astype(int) if a.dtype.kind == "i" else a for a in feeds.values()]
    return Plan(graph, owned=0).run(arrays)


@pytest.mark.tensorflow
@pytest.mark.parametrize("row", TRACEABLE + rows.EAGER_ONLY)
def test_eagerly(row):
    results = evaluate(row, OURS, {name: Tensor(array) for name, array in FEEDS.items()})
    assert_same(results, expected(row))
    assert [np.asarray(y).dtype for y in results] == [y.dtype for y in expected(row)]


@pytest.mark.tensorflow
@pytest.mark.parametrize("row", TRACEABLE)
def test_traced(row):
    results = trace(row)
    assert_same(results, expected(row))
    assert [kind_of(np.asarray(y)) for y in results] == list(map(kind_of, expected(row)))


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("row", RECORDED)
def test_as_operator_nodes(row):
    keras, feeds = real().keras if row in rows.OPS else real().tf_keras, feeds_of(row)
    inputs = {n: keras.Input(a.shape[1:], dtype=a.dtype.name) for n, a in feeds.items()}
    outputs = evaluate(row, real().modules, inputs)
    model = kerasbridge.from_keras(keras.Model(list(inputs.values()), outputs))
    assert_same(flat(model.predict(list(feeds.values()))), expected(row))


@pytest.mark.slow
@pytest.mark.tensorflow
@pytest.mark.parametrize("row", [*rows.TENSORFLOW, *rows.BACKEND, *rows.OPS])
def test_in_the_functional_api(row):
    feeds = feeds_of(row)
    inputs = {n: ours.Input(a.shape[1:], dtype=a.dtype.name) for n, a in feeds.items()}
    model = ours.Model(list(inputs.values()), evaluate(row, OURS, inputs))
    assert_same(flat(model.predict(list(feeds.values()))), expected(row))


def test_every_function_has_a_row():
    used = set()
    for row in TRACEABLE + rows.EAGER_ONLY:
        for node in ast.walk(ast.parse(row)):
            path = ast.unparse(node.func).split(".") if isinstance(node, ast.Call) else [None]
            if path[0] in OURS:
                used.add(id(reduce(getattr, path[1:], OURS[path[0]])))
    lacking = [
        f"{module}.{name}"
        for module, functions in functions_by_module().items()
        for name, function in functions.items()
        if id(function) not in used
    ]
    assert lacking == []


@pytest.mark.tensorflow
def test_parameters_have_their_real_names_and_places():
    tf, modules = real().tf, real().modules
    places = {"keras.backend": [modules["K"]], "keras.activations": [modules["activations"]]}
    places |= {"keras.ops": [modules["ops"]], "keras.ops.image": [modules["ops"].image]}
    wrong, checked = [], 0
    for module, functions in functions_by_module().items():
        path = module.split(".")[1:]
        homes = places.get(module) or [reduce(getattr, path, root) for root in (tf, tf.compat.v1)]
        for name, function in functions.items():
            theirs = next((getattr(home, name) for home in homes if hasattr(home, name)), None)
            if theirs is None:
                wrong.append(f"{module}.{name} does not exist")
                continue
            if table_function := getattr(function, "computed_by", None):
                checked += 1
                ours, wanted = positional(table_function), positional(theirs)
                for place, (mine, its) in enumerate(zip(ours, wanted, strict=False)):
                    if mine not in (its, RENAMED.get(its)) and (place or its not in FIRST_OPERANDS):
                        wrong.append(f"{module}.{name}: {mine} for {its}")
    assert checked > 400
    assert wrong == []


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "name"]
