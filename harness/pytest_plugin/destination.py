"""The file that `--gradconform-json` names. This is imported before any conftest.py, so it must not import NumPy."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gradconform.reports import runfile
from gradconform.reports.output import Output

# With any of these options pytest runs no test, so there is no run to put in the last one's place.
DRY_RUNS = (
    *("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow"),
    *("help", "version", "markers"),
)


def is_dry(options: Any) -> bool:
    """Whether pytest will run no test."""
    return any(getattr(options, name, None) for name in DRY_RUNS)


def destination(options: Any, inputs: Iterable[str | Path] = ()) -> Output | None:
    """Where the run is to be saved, if anywhere. Raises UsageError if it must not be saved there."""
    if not (name := getattr(options, "gradconform_json", None)):
        return None
    output = Output(Path(name).absolute(), runfile.KIND, tuple(filter(None, [options.gradconform_expect, *inputs])))
    output.check()
    return None if is_dry(options) else output
