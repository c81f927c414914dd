"""Metrics, as functions and as classes."""

from kerasbridge.keras.evaluation import metric_classes as _classes
from kerasbridge.keras.evaluation import metric_table as _table
from kerasbridge.keras.unsupported import fallback

Metric = _classes.Metric
globals().update(_table.MEMBERS)
get, serialize, deserialize = _table.KNOWN.get, _table.KNOWN.serialize, _table.KNOWN.deserialize

__getattr__ = fallback(__name__)
