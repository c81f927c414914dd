"""The input and output files of `kerasbridge predict`."""

from kerasbridge.data.inputs import open_inputs, read_inputs
from kerasbridge.data.predict import predict_files

__all__ = ["open_inputs", "predict_files", "read_inputs"]
