"""`keras.applications`: each one's `preprocess_input`. Building one needs TensorFlow."""

from functools import partial
from typing import Any

from kerasbridge.keras.unsupported import Namespace, fallback

_MODES = {
    "caffe": "resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
    "torch": "densenet resnext",
    # These models scale their inputs themselves.
    None: "convnext efficientnet efficientnet_v2 mobilenet_v3 regnet resnet_rs",
}


def _application(name: str, mode: str | None) -> Namespace:
    from kerasbridge.keras.applications.imagenet_utils import decode_predictions, preprocess_for

    module = Namespace(f"keras.applications.{name}", [])
    preprocess_input = partial(preprocess_for, name, mode)
    vars(preprocess_input).update(__name__="preprocess_input")  # a file may name it for a Lambda
    vars(module).update(preprocess_input=preprocess_input, decode_predictions=decode_predictions)
    return module


_fallback = fallback(__name__)


def __getattr__(name: str) -> Any:
    for mode, names in _MODES.items():
        if name in names.split():
            return globals().setdefault(name, _application(name, mode))
    return _fallback(name)
