"""gradconform tells you whether a gradient is right, and names the fault when it is not.

Start with `print(gradconform.check(fn, *args))`. In a test, call `gradconform.assert_gradients(fn, *args)`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gradconform.backends import register_profiles
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import Reference
from gradconform.core.contract.results import Finding, Result, renderers
from gradconform.declaring import case

if TYPE_CHECKING:
    from gradconform.api import assert_gradients, check, check_step, watch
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
    "watch",
]
# pytest imports this package before any conftest.py, which may have to set variables that NumPy reads as it loads.
_IMPORTED_ON_USE = dict.fromkeys(("assert_gradients", "check", "check_step", "watch"), "api") | {
    "dataframe": "reports.frames"
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _IMPORTED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(
            name, getattr(importlib.import_module(f".{_IMPORTED_ON_USE[name]}", __name__), name)
        )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _html(result: Result) -> str:
    from gradconform.reports.details import result_html  # Only a notebook asks, so it is not imported before.

    return result_html(result)


renderers["html"] = _html
register_profiles()
