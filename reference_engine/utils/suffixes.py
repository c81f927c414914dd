"""The formats that file names promise, so that no output is written under another's name."""

import os
from pathlib import Path

_SUFFIXES = {
    "a Keras archive": ".keras",
    "an HDF5 file": ".h5 .hdf5 .hdf .hd5",
    "a TensorFlow file": ".pb .pbtxt .ckpt .tf .tflite",
    "an ONNX model": ".onnx .ort",
    "a PyTorch file": ".pt .pth",
    "a safetensors file": ".safetensors",
    "a Core ML model": ".mlmodel .mlpackage",
    "a GGUF model": ".gguf",
    "a pickle": ".pkl .pickle .joblib",
    "a NumPy array": ".npy",
    "a set of NumPy arrays": ".npz",
    "a table": ".csv .tsv",
    "JSON": ".json",
    "YAML": ".yaml .yml",
    "XML": ".xml",
    "a web page": ".html .htm",
    "source code": ".py .rs .c .h",
    "an archive": ".zip .tar .gz",
}
_FORMATS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def other_format(path: Path, suffix: str) -> str | None:
    """What `path`, or the file that it links to, is named as, unless that is `suffix`'s format."""
    for name in (path, Path(os.path.realpath(path))):
        if (promised := _FORMATS.get(name.suffix.lower())) not in (None, _FORMATS.get(suffix)):
            return promised
    return None
