"""Whole image classifiers from `keras.applications`, with random weights."""

import numpy as np
import pytest

from tests.cases.case import graph
from tests.cases.feeds import pixels
from tests.cases.weights import randomise
from tests.parity.converted import assert_file_matches

pytestmark = [pytest.mark.tensorflow, pytest.mark.slow]

PHOTO = pixels(64, 64, 3)


def photos(seed, batch):
    """Noise whose brightness differs by photo and channel, so that pooling keeps them apart."""
    random = np.random.RandomState(seed)
    return PHOTO.draw(random, batch) * random.uniform(0.3, 1, (batch, 1, 1, 3)).astype("float32")


def calibrate(k, model):
    """Give BatchNormalization real statistics. Without them a deep network forgets its input."""
    for layer in model.layers:
        if isinstance(layer, k.BatchNormalization):
            layer.momentum = 0.0
            # Trained networks damp rounding errors; with unit gains random ones amplify them.
            layer.gamma.assign(layer.gamma * 0.4)
    model(photos(1, 16), training=True)


@pytest.mark.parametrize(("generation", "container"), [("keras3", "keras"), ("tf_keras", "h5")])
@pytest.mark.parametrize("name", ["MobileNetV2", "ResNet50", "EfficientNetB0"])
def test_application_matches_keras(k, name, container, tmp_path):
    model = getattr(k.applications, name)(
        weights=None, input_shape=PHOTO.shape, classes=10, classifier_activation=None
    )
    randomise(k, model)
    calibrate(k, model)
    case, inputs = graph(name, PHOTO, None), [photos(2, 2)]
    (logits,) = k.run(case, model, inputs)
    assert np.abs(logits[0] - logits[1]).max() > 1e-2 * max(1, np.abs(logits).max())
    assert_file_matches(k, case, k.save(model, container, tmp_path / name), inputs, [logits])
