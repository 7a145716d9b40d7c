"""The pytest plugin. Every pytest run loads this, so under a pytest that is too old it must do no harm."""

import warnings
from typing import Any

import pytest

from gradconform.core.contract.case import Case

OLDEST_PYTEST = 8

if getattr(pytest, "version_tuple", (0,)) >= (OLDEST_PYTEST,):
    pytest_plugins = ["gradconform.pytest_plugin.hooks"]
else:

    def pytest_pycollect_makeitem(obj: Any) -> None:
        """Collect nothing, but do not pass over a case in silence."""
        if issubclass(type(obj), Case):
            advice = f"cases need pytest {OLDEST_PYTEST} or later, or else `gradconform run`"
            warnings.warn(pytest.PytestCollectionWarning(f"gradconform: {obj.id} is not run: {advice}"), stacklevel=1)
