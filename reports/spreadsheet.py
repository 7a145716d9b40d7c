"""Runs as CSV, with one row for each result."""

import math
from collections.abc import Sequence
from typing import Any

from gradconform.reports.codec import encode
from gradconform.reports.frames import results_frame
from gradconform.reports.output import Kind
from gradconform.reports.run import Run
from gradconform.reports.text import printable

KIND = Kind("a CSV report", r"\Arun,case,backend,status,outcome,")
FORMULA_STARTS = ("=", "+", "-", "@")


def render(runs: Sequence[Run]) -> str:
    """The text of the file."""
    return results_frame(runs).map(_cell).to_csv(index=False, lineterminator="\r\n")


def _cell(value: Any) -> str:
    """A number as it is, and text such that no spreadsheet takes it for a formula."""
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else encode(value)
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
