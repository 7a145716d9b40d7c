"""A case at the two largest of its declared sizes, between which rates are measured."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from gradconform.core.checks.trial import Trial

T = TypeVar("T")


def largest_sizes(trial: Trial) -> tuple[int, int]:
    *_, small, large = trial.options.sizes
    return small, large


def at_sizes(trial: Trial, measure: Callable[[Trial], T]) -> tuple[T, T]:
    """The measurements of a fresh trial at each of the two sizes."""

    def at(size: int) -> T:
        with ExitStack() as cleanup:
            case = replace(trial.case, size=size, first_at=None)
            return measure(Trial.start(case, trial.backend, trial.seed, cleanup, counter=trial.binding.counter))

    small, large = largest_sizes(trial)
    return at(small), at(large)


def exponent(trial: Trial, at_small: float, at_large: float) -> float:
    """The power of the size that takes one positive quantity to the other."""
    small, large = largest_sizes(trial)
    return math.log(at_large / at_small) / math.log(large / small)
