"""The `domain` option: the inputs at which the function may be called."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.options import interval_ends
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.vectors import Mask, Vector

PATHS_SHOWN = 12


class Arguments(Protocol):
    """What a domain needs of a function's arguments."""

    inputs: Space
    point: Vector

    @property
    def paths(self) -> list[str]: ...

    @property
    def wrapped(self) -> list[int]: ...

    def call_with_numpy(self, fn: Callable[..., Any], point: Vector) -> Any: ...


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

    def __init__(self, declared: Any, given: Arguments) -> None:
        self._predicate = declared if callable(declared) else None
        self._intervals: dict[str, Interval] = {}
        if isinstance(declared, Mapping):
            self._intervals = {
                _path(name, given.paths): Interval(*interval_ends(bounds)) for name, bounds in declared.items()
            }
        elif self._predicate:
            self._try_predicate(given)
        elif declared is not None:
            # It is for the arguments, and says nothing about a model that the function uses.
            free = {given.inputs.slots[i].path: Interval() for i in given.wrapped}
            self._intervals = {"": Interval(*interval_ends(declared)), **free}

    def interval(self, path: str) -> Interval:
        """The interval of one array: that of the longest path that covers it."""
        covering = [prefix for prefix in self._intervals if _covers(prefix, path)]
        return self._intervals[max(covering, key=len)] if covering else Interval()

    def admits(self, binding: Arguments) -> bool:
        """Whether the binding's point is inside. A predicate may test by trying, so raising means no."""
        try:
            return self._holds(binding)
        except Refusal:
            return False

    def _holds(self, binding: Arguments) -> bool:
        for slot, span in zip(binding.inputs.slots, binding.inputs.spans, strict=True):
            values = binding.point[span]
            if not self.interval(slot.path).holds(values[np.isfinite(values)]).all():  # the others are masks
                return False
        return self.accepts(binding, binding.point)

    def accepts(self, binding: Arguments, point: Vector) -> bool:
        """Whether the predicate holds, if there is one. Raises a Refusal if it raises."""
        return self._predicate is None or bool(np.all(binding.call_with_numpy(self._predicate, point)))

    def _try_predicate(self, given: Arguments) -> None:
        try:
            self._holds(given)
        except UsageError as error:
            raise UsageError("a domain that is a function cannot take a module; give intervals by path") from error
        except Refusal as error:
            raise UsageError(f"at the given arguments, the domain function raised {summarise(error)}") from error


class Fence:
    """Keeps every call inside the domain. An entry that is given on an end of its interval may stay there."""

    def __init__(self, declared: Any, given: Arguments) -> None:
        self._domain, self._given, self._point = Domain(declared, given), given, given.point
        inputs = given.inputs
        ends = np.array([self._domain.interval(slot.path) for slot in inputs.slots]).T
        self._low, self._high = np.repeat(ends, [slot.size for slot in inputs.slots], axis=1)

    def allows(self, point: Vector) -> bool:
        is_inside = (self._low < point) & (point < self._high)
        is_on_edge = (point == self._point) & (self._low <= point) & (point <= self._high)
        try:
            return bool((is_inside | is_on_edge | ~np.isfinite(self._point)).all()) and self._domain.accepts(
                self._given, point
            )
        except Refusal:
            return False

    def require(self, arrays: Arrays) -> None:
        """For the inputs, which a cotangent or a tangent may follow."""
        inputs = self._given.inputs
        if not self.allows(inputs.pack(arrays[: len(inputs.slots)])):
            raise Refusal("the input is outside the domain")

    def overshoot(self, point: Vector) -> Vector:
        """How far the entries that are given on an edge have moved past it."""
        move, past = point[: len(self._point)] - self._point, np.zeros(len(point))
        is_past = ((self._point == self._low) & (move < 0)) | ((self._point == self._high) & (move > 0))
        past[: len(move)] = np.where(is_past, move, 0.0)
        return past

    def onto_edge(self, point: Vector) -> Vector:
        """The point with those entries exactly as they were given."""
        return np.where(self.overshoot(point) != 0, np.pad(self._point, (0, len(point) - len(self._point))), point)


def _covers(prefix: str, path: str) -> bool:
    return prefix in ("", path) or path.startswith((f"{prefix}.", f"{prefix}["))


def _path(name: Any, paths: list[str]) -> str:
    prefix = name.replace("'", '"') if isinstance(name, str) else None
    if not prefix or not any(_covers(prefix, path) for path in paths):
        shown = ", ".join(paths[:PATHS_SHOWN]) + ", ..." * (len(paths) > PATHS_SHOWN)
        raise UsageError(f"domain= names {name!r}, which is not the path of a differentiated array; there are: {shown}")
    return prefix
