"""gradconform tells you whether a gradient is right, and names the fault when it is not.

Start with `print(gradconform.check(fn, *args))`. In a test, call `gradconform.assert_gradients(fn, *args)`.
"""

from gradconform.api import assert_gradients, check, check_step
from gradconform.core.case import case
from gradconform.core.errors import UsageError
from gradconform.core.options import Reference
from gradconform.core.results import Finding, Result, renderers
from gradconform.reports.frames import dataframe

__all__ = [
    "Finding",
    "Reference",
    "Result",
    "UsageError",
    "assert_gradients",
    "case",
    "check",
    "check_step",
    "dataframe",
]


def _html(result: Result) -> str:
    from gradconform.reports.details import result_html  # Only a notebook asks, so it is not imported before.

    return result_html(result)


renderers["html"] = _html
