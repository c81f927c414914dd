"""A result for people and for machines. Names from a model file stay text in every form."""

from kerasbridge.verify.reports.data import as_json, as_junit
from kerasbridge.verify.reports.page import as_html
from kerasbridge.verify.reports.text import as_text

__all__ = ["as_html", "as_json", "as_junit", "as_text"]
