"""Comparing two results that should be the same, and reporting the entry where they are not."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradconform.core.results import Finding, Kind
from gradconform.core.sources.differences.line import scatter
from gradconform.core.space import EPSILON, Space, Vector
from gradconform.core.tolerance import Tolerance
from gradconform.core.trial import Trial

NUDGES = 3
# The size of a nudge in ulps, and how many times its effect two orders of evaluation may differ by. A 16-bit type
# has too few digits for the usual pair, which would let through an error of a half.
NUDGE, NUDGE_16_BITS = (4, 16), (1, 2)


@dataclass(frozen=True)
class Difference:
    coordinate: int
    observed: float
    expected: float


def differ(observed: Vector, expected: Vector, tolerance: Tolerance, noise: Vector | float = 0.0) -> Difference | None:
    """The entry that differs most, if any does beyond rounding. NaN equals NaN."""
    if np.array_equal(observed, expected):
        return None
    size = np.where(np.isfinite(expected), np.abs(expected), 0.0)
    allowed = (
        max(tolerance.floor, 8 * tolerance.epsilon) * size + (tolerance.rounding + tolerance.accuracy) * size.max()
    )
    excess = np.abs(observed - expected) - allowed - noise
    same = (observed == expected) | (np.isnan(observed) & np.isnan(expected))
    excess = np.where(same | np.isinf(noise), 0.0, np.where(np.isnan(excess), np.inf, excess))
    worst = int(np.argmax(excess))
    return Difference(worst, float(observed[worst]), float(expected[worst])) if excess[worst] > 0 else None


def differ_beyond_noise(
    trial: Trial, observed: Vector, expected: Vector, evaluate: Callable[[Vector], Vector], point: Vector
) -> Difference | None:
    """As `differ`, for results of different code, whose rounding an ill-conditioned function magnifies.

    That is measured by running `evaluate` at inputs whose last digits are changed.
    """
    if differ(observed, expected, trial.tolerance) is None:
        return None
    rng, epsilon = trial.rng("nudges"), trial.tolerance.epsilon
    ulps, margin = NUDGE if epsilon <= EPSILON["float32"] else NUDGE_16_BITS
    results = np.array([evaluate(point * (1 + ulps * epsilon * scatter(rng, len(point)))) for _ in range(NUDGES)])
    spread = np.nan_to_num(np.ptp(np.vstack([results, evaluate(point)]), axis=0), nan=0.0, posinf=0.0)
    # Three samples can agree by luck, so each entry also gets the spread that is usual among its fellows.
    noise = margin * np.maximum(spread, np.median(spread))
    # A result that should cancel to zero has no scale to be compared with, other than 1.
    vanishing = np.maximum(np.abs(observed), np.abs(expected)) <= margin * epsilon
    noise[vanishing & ((observed == 0) | (expected == 0) | (spread > 0.1 * np.abs(expected)))] = np.inf
    return differ(observed, expected, trial.tolerance, noise)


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
