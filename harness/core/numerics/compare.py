"""Comparing two results entry by entry, with each array on its own scale and in its own type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradconform.core.binding.space import Space
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.limits import FLOAT32, Tolerance
from gradconform.core.protocols.lazy import entrywise
from gradconform.core.protocols.vectors import Mask, Vector, equal, finite, largest, median, random_weights

NUDGES = 3  # inputs with other last digits, at which the effect of rounding is sampled
# The size of a nudge in ulps, and how many times its effect two orders of evaluation may differ by. A 16-bit type
# has too few digits for the usual pair, which would let through an error of a half.
NUDGE, NUDGE_16_BITS = (4, 16), (1, 2)


@dataclass(frozen=True)
class Difference:
    coordinate: int
    observed: float
    expected: float


def allowance(expected: Vector, space: Space, accuracy: float) -> Vector:
    """The error that each entry is allowed."""
    parts = (
        (Tolerance.of(slot.epsilon, accuracy), expected[span])
        for slot, span in zip(space.slots, space.spans, strict=True)
    )
    return space.join([tolerance.allowance(np.abs(finite(part)), largest(part)) for tolerance, part in parts])


def exceeding(observed: Vector, expected: Vector, allowed: Vector) -> Difference | None:
    """The entry that is furthest beyond what it is allowed, if any is. NaN equals NaN."""
    excess = entrywise(_excess, observed, expected, allowed)
    worst = int(excess.argmax())
    return Difference(worst, float(observed[worst]), float(expected[worst])) if excess[worst] > 0 else None


def _excess(observed: Vector, expected: Vector, allowed: Vector) -> Vector:
    excess = np.abs(observed - expected) - allowed
    if np.isfinite(excess).all():
        return excess
    same = (observed == expected) | (np.isnan(observed) & np.isnan(expected))
    return np.where(same | np.isinf(allowed), 0.0, np.where(np.isnan(excess), np.inf, excess))


def differ(
    observed: Vector, expected: Vector, space: Space, accuracy: float, noise: Vector | float = 0.0
) -> Difference | None:
    """For two runs of the same code: the entry that differs most, if any does beyond rounding.

    An array that lies wholly within the rounding of the largest one in both runs is what is left of terms that
    cancel, as the gradient of attention's key bias is. Another order of summation leaves something else there.
    """
    if equal(observed, expected):
        return None
    allowed, scale = allowance(expected, space, accuracy) + noise, largest(expected)
    for slot, span in zip(space.slots, space.spans, strict=True):
        residue = (min(slot.epsilon, FLOAT32) + accuracy) * scale
        if largest(expected[span]) <= residue:
            allowed[span] += residue
    return exceeding(observed, expected, allowed)


def sensitivity(
    evaluate: Callable[[Vector], Vector], point: Vector, space: Space, epsilon: float, rng: np.random.Generator
) -> Vector:
    """What other code may differ by in each result, from how far that moves when the inputs' last digits do."""
    ulps, margin = NUDGE if epsilon <= FLOAT32 else NUDGE_16_BITS
    results = [evaluate(point * (1 + ulps * epsilon * random_weights(rng, len(point)))) for _ in range(NUDGES)]
    value = evaluate(point)
    noise, size = (
        margin * finite(entrywise(lambda *parts: np.ptp(parts, axis=0), *results, value)),
        np.abs(finite(value)),
    )
    for slot, span in zip(space.slots, space.spans, strict=True):
        # A few samples can agree by luck, so an entry also gets what is usual in its array.
        noise[span] = np.maximum(noise[span], median(noise[span]) if slot.size else 0.0)
        if slot.epsilon < epsilon:  # It has passed through a narrower type, whose rounding no nudge need change.
            noise[span] += Tolerance.of(epsilon, 0.0).allowance(size[span], largest(size[span]))
    return noise


def vanishing(observed: Vector, expected: Vector, noise: Vector, epsilon: float) -> Mask:
    """The entries that should cancel to zero. They have no scale to be compared with, other than 1."""
    margin = (NUDGE if epsilon <= FLOAT32 else NUDGE_16_BITS)[1]
    is_small = np.maximum(np.abs(observed), np.abs(expected)) <= margin * epsilon
    return is_small & ((observed == 0) | (expected == 0) | (noise > np.abs(expected)))


def value_finding(kind: Kind, message: str, outputs: Space, difference: Difference, **fields: Any) -> Finding:
    return Finding(
        kind=kind,
        message=message,
        output=str(outputs.entry(difference.coordinate)),
        observed=difference.observed,
        expected=difference.expected,
        **fields,
    )


def gradient_finding(
    kind: Kind, message: str, inputs: Space, difference: Difference, cotangent: Vector, **fields: Any
) -> Finding:
    """For a single output the numbers are plain derivatives. Otherwise they are pullbacks of the cotangent."""
    entry = inputs.entry(difference.coordinate)
    weight = float(cotangent[0]) if len(cotangent) == 1 and cotangent[0] else 1.0
    return Finding(
        kind=kind,
        message=message + (f" The numbers are the {entry.part} part." if entry.part else ""),
        argument=entry.slot.path,
        index=entry.index,
        observed=difference.observed / weight,
        expected=difference.expected / weight,
        **fields,
    )
