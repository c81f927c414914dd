"""Losses, metrics, regularisers and initialisers, called eagerly, against the real ones."""

import importlib
import inspect

import numpy as np
import pytest

from kerasbridge.errors import NotSupportedError
from kerasbridge.keras import constraints, initializers, losses, metrics, regularizers
from kerasbridge.keras.evaluation import loss_classes, metric_table
from kerasbridge.keras.evaluation.conventions import conventions_of, following
from kerasbridge.reader.dialects.releases import stated_release


@pytest.fixture(params=[("keras", "3.16"), ("tf_keras", "2.22")], ids=lambda pair: pair[0])
def real(request):
    module, version = request.param
    pytest.importorskip("tensorflow")
    with following(conventions_of(stated_release(version), "tensorflow")):
        yield importlib.import_module(module)


def pair_for(name, seed=0, shape=(5, 2, 7)):
    random = np.random.default_rng(seed)
    classes = random.integers(shape[-1], size=shape[:-1])
    y_pred = random.dirichlet(np.ones(shape[-1]), shape[:-1]).astype("float32")
    y_true = classes if "sparse" in name.lower() else np.eye(shape[-1])[classes]
    return y_true.astype("float32"), y_pred


def assert_same(ours, theirs, name):
    assert np.asarray(ours).shape == np.asarray(theirs).shape, name
    np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("module", "members"), [("losses", loss_classes.MEMBERS), ("metrics", metric_table.MEMBERS)]
)
def test_functions_agree(real, module, members):
    theirs = getattr(real, module)
    names = [name for name in members if inspect.isfunction(getattr(theirs, name, None))]
    assert len(names) > 15
    for name in names:
        pair = pair_for(name)
        assert_same(members[name](*pair), getattr(theirs, name)(*pair), name)


def public_classes(members, module):
    names = [n for n, x in members.items() if isinstance(x, type) and hasattr(module, n)]
    return [name for name in names if not name.endswith("Wrapper")]


LOSSES = [
    ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.1}),
    ("BinaryFocalCrossentropy", {"apply_class_balancing": True, "from_logits": True}),
    ("CategoricalCrossentropy", {"from_logits": True, "axis": 1, "reduction": "sum"}),
    ("SparseCategoricalCrossentropy", {"ignore_class": 2}),
    ("Huber", {"delta": 0.2, "reduction": "none"}),
]


def test_loss_classes_agree(real):
    defaults = [(name, {}) for name in public_classes(loss_classes.MEMBERS, real.losses)]
    for name, settings in defaults + LOSSES:
        theirs = getattr(real.losses, name)(**settings)
        pair = pair_for(name)
        weights = None if name == "Dice" or "axis" in settings else pair[1][..., 0]
        for ours in getattr(losses, name)(**settings), losses.get(real.losses.serialize(theirs)):
            assert_same(ours(*pair, weights), theirs(*pair, weights), name)


METRICS = [
    ("BinaryAccuracy", {"threshold": 0.2}),
    ("TopKCategoricalAccuracy", {"k": 2}),
    ("Precision", {"thresholds": [0.1, 0.3]}),
    ("Recall", {"top_k": 3, "class_id": 1}),
    ("AUC", {"curve": "PR", "summation_method": "minoring", "thresholds": [0.3, 0.1]}),
    ("AUC", {"multi_label": True, "from_logits": True, "label_weights": [1.0, 2, 3, 4, 5, 6, 7]}),
    ("F1Score", {"average": "micro", "threshold": 0.2}),
    ("R2Score", {"class_aggregation": "variance_weighted_average"}),
]


def test_metric_classes_agree(real):
    defaults = [(name, {}) for name in public_classes(metric_table.MEMBERS, real.metrics)]
    for name, settings in defaults + METRICS:
        theirs = getattr(real.metrics, name)(**settings)
        made = getattr(metrics, name)(**settings), metrics.get(real.metrics.serialize(theirs))
        for metric in (*made, theirs):
            for seed, rows in enumerate([20, 9]):
                pair = pair_for(name, seed, (rows, 7))
                weights = np.linspace(0, 2, rows, dtype="float32") if seed else None
                metric.update_state(*pair[name in ("Sum", "Mean") :], sample_weight=weights)
        for ours in made:
            assert_same(ours.result(), theirs.result(), name)
            assert ours.name.rstrip("_0123456789") == theirs.name.rstrip("_0123456789")


def test_regularizers_agree(real):
    x = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
    for make in (
        lambda module: module.l1(0.3),
        lambda module: module.l2(),
        lambda module: module.l1_l2(),
        lambda module: module.l1_l2(l1=0.2),
        lambda module: module.L1L2(l2=0.2),
        lambda module: module.get("l2"),
        lambda module: module.OrthogonalRegularizer(0.5, "columns"),
    ):
        ours, theirs = make(regularizers), make(real.regularizers)
        stored = real.regularizers.serialize(theirs), regularizers.serialize(ours)
        for regularizer in (ours, *map(regularizers.deserialize, stored)):
            assert_same(regularizer(x), theirs(real.initializers.Ones()(x.shape) * x), str(stored))


@pytest.mark.parametrize("module", [initializers, constraints])
def test_stored_initializers_and_constraints_are_read(real, module):
    theirs = getattr(real, module.__name__.rpartition(".")[2])
    names = [n for n, x in vars(theirs).items() if isinstance(x, type) and "STFT" not in n.upper()]
    assert len(names) > 5
    for name in set(names) - {"Initializer", "Constraint"}:
        stored = theirs.serialize(getattr(theirs, name)())
        for ours in module.get(stored), module.get(name), getattr(module, name)():
            again = module.deserialize(module.serialize(ours))
            assert (type(again), again.get_config()) == (type(ours), ours.get_config())
            if module is initializers:
                values = getattr(theirs, name)()((3, 4))
                assert ours.random == (len(np.unique(values)) > 2), name
                assert_same(ours((3, 4)), np.zeros((3, 4)) if ours.random else values, name)


def test_a_users_initializer_is_random_if_it_draws():
    def fixed(shape, dtype=None):
        return np.full(shape, 3, dtype)

    class Drawing(initializers.Initializer):
        def __call__(self, shape, dtype=None):
            return initializers.glorot_uniform()(shape) + 1

    first, second = initializers.get(fixed), initializers.get(Drawing)
    assert first((2,)).tolist() == [3, 3]
    second((2,))
    assert (first.random, second.random) == (False, True)


def test_old_spellings():
    assert regularizers.l2(l=0.5).l2 == 0.5
    stored = {"name": "WeightRegularizer", "l1": 0.5, "l2": 0.0}
    assert float(regularizers.get(stored)([1.0, -3.0])) == 2
    assert constraints.maxnorm(m=3).max_value == 3
    assert initializers.get("one")((2,), name="b").name == "b"
    constant = {"class_name": "Constant", "config": {"value": [1, 2], "dtype": "float32"}}
    assert initializers.get(constant)((2, 2)).numpy().tolist() == [[1, 2], [1, 2]]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="sigma"):
        initializers.RandomNormal(sigma=1)
    with pytest.raises(ValueError, match="Unknown loss: 'fallback'"):
        losses.get("fallback")
    with pytest.raises(ValueError, match="unlike 3"):
        losses.sparse_categorical_crossentropy([3], [[0.5, 0.5]])
    with pytest.raises(NotSupportedError, match="MaxNorm"):
        constraints.MaxNorm()(np.ones(2))
