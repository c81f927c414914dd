"""A result for people and for machines. Names from a model file stay text in every form."""

from pathlib import Path

from kerasbridge.verify.reports.data import as_json, as_junit
from kerasbridge.verify.reports.page import as_html
from kerasbridge.verify.reports.text import as_text

__all__ = ["as_html", "as_json", "as_junit", "as_text", "is_report"]


def is_report(path: Path) -> bool:
    """Whether `as_junit` or `as_html` wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(400)
    is_page = start.startswith(b"<!doctype html>") and b"style-src 'unsafe-inline'\">" in start
    return is_page or (start.startswith(b"<testsuites>") and b'"kerasbridge verify ' in start)
