"""What tells one call of a function from another, in terms so coarse that a suite makes only a few kinds."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gradconform.backends.calls import Calls
from gradconform.sweep.contents import SCALARS, contents, form_of, is_floating
from gradconform.sweep.frameworks import imported

Features = frozenset[Hashable]  # Each is a path, an aspect and its value.

MOST_NODES = 256  # of the arguments, that are looked at to describe a call
MOST_PEEKED = 2**12  # entries of an array whose values are described too
MOST_VALUES = 8  # of one aspect of one argument, that count as new
MOST_KINDS = 48  # of call, that are kept for one function
FEW = 3  # calls that are kept of a function even if they are alike
SMALL = 3  # Whole numbers up to this are axes, orders and modes, and each is a kind of its own.
LATER_ITEM = re.compile(r"\[([2-9]|\d\d+)\]")
TRACKED = "tracked"


def named_arguments(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Pairs of a parameter's name and its argument."""
    names, rest = _parameters(function)
    further = ((f"{rest}[{i}]", value) for i, value in enumerate(args[len(names) :]))
    return [*zip(names, args, strict=False), *further, *kwargs.items()]


class Description(NamedTuple):
    features: Features
    size: int  # the number of its floating entries
    is_traced: bool
    framework: Calls | None  # With only NumPy's arrays, it is the one that takes those.


def describe(arguments: Sequence[Any], frameworks: Sequence[Calls]) -> Description:
    features, size, is_traced, owner = set[Hashable](), 0, False, None
    for path, value in contents(arguments, frameworks, MOST_NODES):
        form = form_of(value, frameworks)
        size += math.prod(form.shape) if form and is_floating(form) else 0
        for one in (one for one in frameworks if one.owns(value)):
            is_traced, owner = is_traced or one.is_traced(value), owner or one
        if LATER_ITEM.search(path):
            continue
        if form is None:
            features.add((path, "value", _coarse(value)))
            continue
        features |= {(path, "rank", len(form.shape)), (path, "type", form.dtype), (path, TRACKED, form.is_tracked)}
        if is_floating(form) and math.prod(form.shape) <= MOST_PEEKED:
            features.update((path, *aspect) for aspect in _aspects(value, frameworks))
    owner = owner or next((one for one in frameworks if one.takes_numpy), None)
    return Description(frozenset(features), size, is_traced, owner)


class Variety:
    """Decides which calls of one function are worth keeping. Their number is bounded, however many are made."""

    def __init__(self) -> None:
        self.kept = 0
        self._tried: dict[Features, tuple[int, int]] = {}  # how often, and at what least size
        self._seen: set[Any] = set()
        self._counts: Counter[Any] = Counter()  # of the values of each aspect of each argument

    def wants(self, description: Description) -> bool:
        """Whether it has something new, or is much smaller than one like it, which makes it cheaper to check."""
        features, size, is_traced, _ = description
        is_short = self.kept < (1 if is_traced else FEW)
        if features in self._tried:
            tries, least = self._tried[features]
            return (2 * size <= least and not is_traced) or (tries < FEW and is_short)
        news: Any = features - self._seen
        is_new = is_short or any(self._counts[feature[:2]] < MOST_VALUES for feature in news)
        return is_new and len(self._tried) < MOST_KINDS

    def note(self, description: Description) -> None:
        """For a call that has returned, whether or not it could be kept."""
        features, size = description.features, description.size
        tries, least = self._tried.get(features, (0, size))
        self._tried[features] = tries + 1, min(size, least)
        news: Any = features - self._seen
        self._counts.update(feature[:2] for feature in news)
        self._seen |= features


@cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], str]:
    """The names of those that can be given by position, and the name of the one that takes the rest."""
    if known := next(filter(None, (one.parameters(function) for one in imported())), None):
        return known, "args"
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return [], "args"
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return names, next((one.name for one in parameters if one.kind == one.VAR_POSITIONAL), "args")


def _coarse(value: Any) -> str:
    if type(value) in (int, float) and math.isfinite(value) and value not in range(-SMALL, SMALL + 1):
        return f"{'-' * (value < 0)}1e{math.floor(math.log10(abs(value)))}"
    if type(value) in (int, float):
        return f"{value:g}"
    return repr(value) if type(value) in SCALARS else getattr(value, "__name__", None) or getattr(value, "_name_", "")


def _aspects(array: Any, frameworks: Sequence[Calls]) -> Iterator[tuple[str, Hashable]]:
    values = array if type(array) is np.ndarray else next(one.peek(array) for one in frameworks if one.owns(array))
    if values is not None:
        low, high = float(values.real.min()), float(values.real.max())
        size = max(-low, high)
        yield "signs", low < 0
        yield "is constant", low == high
        yield "size", round(math.log(size, 100)) if 0 < size < math.inf else repr(size)
