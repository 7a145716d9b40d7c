"""A project's defaults, from `[tool.gradconform]` in the nearest pyproject.toml."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from gradconform.core.contract.errors import UsageError
from gradconform.planning import toml_files
from gradconform.reports.shell import relative
from gradconform.run.runner import DEFAULT_TIMEOUT

SECONDS_PER_EXAMPLE = 3.0  # added to the default time limit for each searched input, which is about one more trial
MAX_TIMEOUT = 1e6  # seconds; the system's timers overflow not far above this
MAX_SEED = 2**32 - 1  # what NumPy's global generator takes


@dataclass(frozen=True)
class Range:
    """The numbers that an option takes, whether it is set in a file or on the command line."""

    kind: type[int] | type[float]
    low: float
    high: float
    description: str

    def holds(self, value: Any) -> bool:
        """Whether the value is one of them."""
        return type(value) in (int, self.kind) and self.low <= value <= self.high


RANGES = {
    "seed": Range(int, 0, MAX_SEED, f"a whole number from 0 to {MAX_SEED}"),
    "jobs": Range(int, 1, math.inf, "a whole number from 1 up"),
    "examples": Range(int, 1, 10**6, "a whole number from 1 to 1000000"),
    "timeout": Range(float, 0.001, MAX_TIMEOUT, f"a number of seconds from 0.001 to {MAX_TIMEOUT:.0f}"),
}


@dataclass(frozen=True, kw_only=True)
class Project:
    """The table's keys, with their defaults. Paths are relative to the working folder."""

    paths: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    seed: int = 0
    jobs: int | None = None
    timeout: float | None = None
    expect: Path | None = None
    strict: bool = False


def default_timeout(examples: int) -> float:
    """The seconds that one result may take, if the user has set no limit."""
    return min(DEFAULT_TIMEOUT + SECONDS_PER_EXAMPLE * examples, MAX_TIMEOUT)


def read_project(*folders: Path) -> Project:
    """The settings of the first of these folders that has any."""
    return next(filter(None, map(_nearest, folders)), Project())


def _nearest(folder: Path) -> Project | None:
    candidates = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    if (path := next(filter(Path.is_file, candidates), None)) is None:
        return None
    tool = toml_files.parse(toml_files.read_text(path), path).get("tool")
    if not isinstance(tool, dict) or (table := tool.get("gradconform")) is None:
        return None
    place = f"{path}: [tool.gradconform]"
    if not isinstance(table, dict):
        raise UsageError(f"{place} must be a table")
    toml_files.refuse_unknown_keys(table, tuple(field.name for field in fields(Project)), place)

    def beside(name: str) -> str:
        return relative(path.parent / name)

    return Project(**{key: _setting(key, value, place, beside) for key, value in table.items()})


def _setting(key: str, value: Any, place: str, beside: Callable[[str], str]) -> Any:
    if key in RANGES:
        wanted, sound = RANGES[key].description, RANGES[key].holds(value)
    elif key == "strict":
        wanted, sound = "true or false", isinstance(value, bool)
    elif key == "expect":
        wanted, sound = "the path of a file", isinstance(value, str) and bool(value)
    else:
        names = () if value == [] else toml_files.strings(value, key, place)
        return tuple(map(beside, names)) if key == "paths" else names
    if not sound:
        raise UsageError(f"{place}: {key} must be {wanted}, not {value!r}")
    return Path(beside(value)) if key == "expect" else value
