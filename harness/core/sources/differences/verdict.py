"""Comparing the backend's slopes with the ladder's."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from gradconform.core.sources.differences.ladder import Estimate
from gradconform.core.sources.differences.line import Matrix, Site, contract
from gradconform.core.space import Vector
from gradconform.core.tolerance import Tolerance

CAUTION = 8  # a bound is made to accuse by, and is some tens of times the noise that it measures


class Verdict(IntEnum):
    SHARP = 0  # agrees, within a bound that is not worth improving
    AGREES = 1  # agrees, within a bound that means something
    UNCLEAR = 2  # the reference cannot tell
    SUSPECT = 3  # outside the bound


@dataclass(frozen=True)
class Comparison:
    """One or many slopes of weighted outputs along directions. All fields broadcast together."""

    estimate: Estimate
    observed: Any  # the backend's slope
    terms: Any  # the 2-norm of the terms that were summed to give it
    scale: Any  # the largest slope of the same outputs along any direction
    magnitude: Any  # the size of the outputs
    reach: Any

    @property
    def error(self) -> Any:
        return np.where(np.isfinite(self.observed), np.abs(self.observed - self.estimate.slope), np.inf)

    @property
    def yardstick(self) -> Any:
        """What a bound must be small beside."""
        estimate = self.estimate
        return np.fmax(np.fmax(np.abs(estimate.slope), estimate.variation), self.scale / self.reach)

    def verdict(self, tolerance: Tolerance, floor: Any) -> Any:
        """A Verdict for each slope. Differences below `floor`, as a share of the terms, are let through."""
        estimate, yardstick = self.estimate, self.yardstick
        size = np.fmax(self.terms, np.abs(estimate.slope))
        slack = floor * size + (tolerance.rounding + tolerance.accuracy) * np.fmax(size, self.scale / self.reach)
        within = self.error <= estimate.bound + slack
        on_coarse = ~within & (np.abs(self.observed - estimate.coarse_slope) <= estimate.coarse_bound + slack)
        bound = np.where(on_coarse, estimate.coarse_bound, estimate.bound)
        # The terms are the backend's word, so they count only where the differences have borne it out.
        yardstick = np.where(within & (bound < np.abs(estimate.slope)), np.fmax(yardstick, self.terms), yardstick)
        yardstick = np.where(on_coarse, np.abs(estimate.coarse_slope), yardstick)
        bound = bound + tolerance.rounding * yardstick

        # Far out in a tail, even a loose bound is nothing beside what the function does nearer in.
        tail = np.sqrt(tolerance.epsilon) * np.minimum(estimate.spread, np.maximum(self.magnitude, 1.0) / self.reach)
        likely = np.maximum(bound / CAUTION, np.where(on_coarse, 0.0, self.error - tolerance.accuracy * yardstick))
        verdict = np.where(likely < np.maximum(tolerance.widest * yardstick, tail), Verdict.AGREES, Verdict.UNCLEAR)
        verdict = np.where(bound < tolerance.sharp * yardstick, Verdict.SHARP, verdict)
        verdict = np.where(within | on_coarse, verdict, Verdict.SUSPECT)
        verdict = np.where(self._both_zero(tolerance), Verdict.SHARP, verdict)
        return np.where(estimate.kinked | ~np.isfinite(estimate.bound), Verdict.UNCLEAR, verdict)

    def _both_zero(self, tolerance: Tolerance) -> Any:
        """A flat stretch has no slope to set a scale, so zero is judged beside the value and the wider changes."""
        estimate, size = self.estimate, np.abs(self.observed)
        if not np.any(estimate.flat):
            return False
        unit = np.where((self.magnitude == 0) | (self.error <= estimate.bound), 1.0, np.minimum(self.magnitude, 1.0))
        tiny = size <= np.maximum(np.sqrt(tolerance.epsilon) * unit / self.reach, tolerance.rounding * estimate.spread)
        sure = estimate.bound <= tolerance.widest * np.maximum(
            estimate.spread, np.maximum(self.magnitude, 1.0) / self.reach
        )
        return estimate.flat & (np.abs(estimate.slope) <= estimate.bound) & tiny & sure


class Reverse:
    """The backend's slopes by reverse mode: one gradient for each row. Each has a forward pass of its own."""

    name = "reverse mode"

    def __init__(self, site: Site, known: tuple[Vector, Vector] | None = None) -> None:
        self._site, self._known = site, known

    def gradient(self, row: Vector) -> Vector:
        if self._known is None or not np.array_equal(row, self._known[0]):
            self._known = row, self._site.function.gradient(self._site.point, row)
        return self._known[1]

    def slopes(self, rows: Matrix, directions: Matrix) -> tuple[Matrix, Matrix]:
        """The slope for each direction and row, and the 2-norm of its terms."""
        pairs = np.array([contract(directions, self.gradient(row)) for row in rows])
        return pairs[:, 0].T, pairs[:, 1].T

    def at(self, site: Site) -> "Reverse":
        return Reverse(site)


class Forward:
    """The backend's slopes by forward mode: one tangent for each direction."""

    name = "forward mode"

    def __init__(self, site: Site) -> None:
        self._site = site

    def slopes(self, rows: Matrix, directions: Matrix) -> tuple[Matrix, Matrix]:
        site = self._site
        pairs = np.array([contract(rows, site.function.tangent(site.point, direction)) for direction in directions])
        return pairs[:, 0], pairs[:, 1]

    def at(self, site: Site) -> "Forward":
        return Forward(site)


Differentiator = Reverse | Forward
