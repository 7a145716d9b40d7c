"""The `domain` option: where inputs may be searched."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.binding import Binding
from gradconform.core.door import guarded
from gradconform.core.errors import Refusal, UsageError, summarise
from gradconform.core.options import interval_ends
from gradconform.core.space import Mask, Vector

PATHS_SHOWN = 12


class Interval(NamedTuple):
    """Open, since a derivative needs room on both sides."""

    low: float = -np.inf
    high: float = np.inf

    def holds(self, values: Any) -> Mask:
        return np.logical_and(self.low < values, values < self.high)

    def fold(self, values: Vector) -> Vector:
        """The values, with those outside moved inside. Equal ones stay equal."""
        size = np.where(values == 0, 1.0, np.abs(values))
        if np.isfinite(self).all():
            moved = self.low + (self.high - self.low) * (1 + values / (1 + size)) / 2
        else:
            moved = self.low + size if np.isfinite(self.low) else self.high - size
        return np.where(self.holds(values), values, moved)


class Domain:
    """Making one raises UsageError if the declaration is malformed or names no argument."""

    def __init__(self, declared: Any, given: Binding) -> None:
        self._predicate = declared if callable(declared) else None
        self._intervals: dict[str, Interval] = {}
        if isinstance(declared, Mapping):
            paths = [slot.path for slot in given.inputs.slots]
            self._intervals = {
                _path(name, paths): Interval(*interval_ends(bounds)) for name, bounds in declared.items()
            }
        elif self._predicate:
            self._try_predicate(given)
        elif declared is not None:
            self._intervals = {"": Interval(*interval_ends(declared))}

    def interval(self, path: str) -> Interval:
        """The interval of one array: that of the longest path that covers it."""
        covering = [prefix for prefix in self._intervals if _covers(prefix, path)]
        return self._intervals[max(covering, key=len)] if covering else Interval()

    def admits(self, binding: Binding) -> bool:
        """Whether the binding's point is inside. A predicate may test by trying, so raising means no."""
        try:
            return self._holds(binding)
        except Refusal:
            return False

    def _holds(self, binding: Binding) -> bool:
        for slot, span in zip(binding.inputs.slots, binding.inputs.spans, strict=True):
            values = binding.point[span]
            if not self.interval(slot.path).holds(values[np.isfinite(values)]).all():  # the others are masks
                return False
        return self._predicate is None or bool(
            np.all(guarded(self._predicate, *binding.numpy_arguments(binding.point)))
        )

    def _try_predicate(self, given: Binding) -> None:
        try:
            self._holds(given)
        except UsageError as error:
            raise UsageError("a domain that is a function cannot take a module; give intervals by path") from error
        except Refusal as error:
            raise UsageError(f"at the given arguments, the domain function raised {summarise(error)}") from error


def _covers(prefix: str, path: str) -> bool:
    return prefix in ("", path) or path.startswith((f"{prefix}.", f"{prefix}["))


def _path(name: Any, paths: list[str]) -> str:
    prefix = name.replace("'", '"') if isinstance(name, str) else None
    if not prefix or not any(_covers(prefix, path) for path in paths):
        shown = ", ".join(paths[:PATHS_SHOWN]) + ", ..." * (len(paths) > PATHS_SHOWN)
        raise UsageError(f"domain= names {name!r}, which is no path of a differentiated array; there are: {shown}")
    return prefix
