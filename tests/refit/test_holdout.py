"""The held-out rows share nothing with the training rows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from kerasbridge import ConversionError
from kerasbridge.refit.holdout import split, split_batches


def windows(length, steps, stride=1):
    """Of a series in which no value repeats."""
    series = np.random.default_rng(0).permutation(2 * length).reshape(-1, 2).astype("float32")
    return sliding_window_view(series, steps, axis=0).swapaxes(1, 2)[::stride]


ARRANGEMENTS = {
    "in order": lambda x, order: x,
    "shuffled": lambda x, order: x[order],
    "a random part": lambda x, order: x[order[: len(x) * 3 // 4]],
    "repeated": lambda x, order: np.concatenate([x, x[order]]),
    "flattened": lambda x, order: x.reshape(len(x), -1)[order],
    "token ids": lambda x, order: x[order, :, 0].astype(int),
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(("length", "steps", "stride"), [(2000, 12, 1), (300, 24, 1), (900, 9, 4)])
def test_no_step_is_on_both_sides(arrangement, length, steps, stride):
    x = windows(length, steps, stride)
    x = ARRANGEMENTS[arrangement](x, np.random.default_rng(1).permutation(len(x)))
    training, held = split([np.zeros((len(x), 1)), x])
    distinct = len(np.unique(x, axis=0))
    assert not np.intersect1d(x[training], x[held]).size
    assert len(training) > 0.65 * distinct and len(held) > 0.18 * distinct


def test_independent_rows_are_all_used_however_much_padding_they_share():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 1000, (200, 30)) * (np.arange(30) < rng.integers(3, 20, (200, 1)))
    training, held = split([x])
    assert sorted([*training, *held]) == list(range(200)) and len(held) == 40


def test_a_stateful_model_holds_out_its_last_batches():
    assert [rows.tolist() for rows in split_batches(24, 6)] == [[*range(18)], [*range(18, 24)]]
    with pytest.raises(ConversionError, match="whole batches of 6"):
        split_batches(25, 6)


@pytest.mark.parametrize(
    ("x", "words"),
    [(windows(100, 60), "longer series"), (np.ones((500, 3, 2)), "20 different rows.*got 1")],
)
def test_too_little_to_measure_on_is_refused(x, words):
    with pytest.raises(ConversionError, match=words):
        split([x])
