"""Which parts of a Jacobian to compare: every entry of a small one, and a few random sums over a large one."""

import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from gradconform.core.sources.differences.fault_search import Inquiry, Outcome
from gradconform.core.sources.differences.ladder import Estimate, Ladder, glance
from gradconform.core.sources.differences.line import Line, Matrix, Site, contract, scatter
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.sources.differences.verdict import Comparison, Differentiator, Verdict
from gradconform.core.space import Space, Vector
from gradconform.core.subject import Function

HANDFUL = 16  # up to this many inputs or outputs are taken one by one
LIGHTEST = 2.0**-10  # the least weight of an output, so that one that is pure rounding noise cannot drown the rest


def whitened(space: Space, value: Vector, rng: np.random.Generator) -> Vector:
    """A random cotangent under which large outputs do not drown small ones. Non-finite outputs get no weight."""
    if len(value) == 1:  # a power of two scales exactly, so the backend rounds as it does in the user's own `grad`
        return np.where(np.isfinite(value), rng.choice([-0.5, 0.5]), 0.0)
    sizes = space.typical(value)
    least = sizes.min()
    sizes += np.abs(value)
    weights = np.maximum(2 * least / sizes, LIGHTEST)
    weights *= scatter(rng, len(value))
    weights[~np.isfinite(value)] = 0.0
    return space.rounded(weights)


def relative_direction(site: Site) -> Vector:
    """Moves each entry in proportion to itself, so that it keeps its sign."""
    return scatter(site.rng, len(site.point)) * site.sizes


def balanced_direction(site: Site) -> Vector:
    """Moves the entries of an array alike, and each array about as far as any other, however few entries it has."""
    direction = scatter(site.rng, len(site.point))
    direction *= site.typical
    spans = [span for span in site.function.inputs.spans if span.stop > span.start]
    fewest = min(span.stop - span.start for span in spans)
    for span in spans:
        direction[span] *= np.sqrt(fewest / (span.stop - span.start))
    direction[site.sizes == 0] = 0.0
    return direction


class Survey:
    """Differences of some rows along some directions, taken once and compared with any mode.

    The first `needed` directions and rows must be confirmed for a pass. The others only catch faults.
    """

    def __init__(self, site: Site, rows: Matrix, directions: Matrix, needed: tuple[int, int]) -> None:
        self.site, self.rows, self.directions, self._needed = site, rows, directions, needed
        self._magnitude = contract(rows, site.value)[1]
        self._lines = [Line(site, rows, direction, self._magnitude) for direction in directions]
        self._climbed: set[int] = set()

    @classmethod
    def thorough(cls, site: Site, cotangent: Vector, gradient: Vector) -> "Survey":
        """`gradient` is the backend's pullback of `cotangent`."""
        finite = np.flatnonzero(np.isfinite(site.value))
        if len(finite) <= HANDFUL:
            # Opposite to the cotangent and larger, to expose a rule that is not linear in it.
            rows = np.vstack([_singles(-2 * np.sign(cotangent), finite), cotangent])
        else:
            rows = cotangent[None]
        needed_rows = max(1, len(rows) - 1)
        movable = np.flatnonzero(site.sizes)
        if len(movable) <= HANDFUL:
            signs = np.sign(scatter(site.rng, len(site.point)))
            return cls(site, rows, _singles(signs * site.sizes, movable), (len(movable), needed_rows))
        directions = [relative_direction(site), balanced_direction(site)]
        if (unreached := np.where(gradient == 0, directions[1], 0.0)).any():
            directions.append(unreached)
        return cls(site, rows, np.array(directions), (1, needed_rows))

    @classmethod
    def light(cls, site: Site, *directions: Vector) -> "Survey":
        row = whitened(site.function.outputs, site.value, site.rng)
        return cls(site, row[None], np.array(directions), (1, 1))

    @cached_property
    def estimate(self) -> Estimate:
        """By direction and row. It starts as a glance, and `examine` improves it where that is not enough."""
        return glance(self._lines)

    def of(self, function: Function) -> "Survey":
        """The same differences, for another way of differentiating the same function."""
        other = copy.copy(self)
        other.estimate, other.site = self.estimate, replace(self.site, function=function)
        return other

    def examine(self, mode: Differentiator, inquiry: Inquiry | None = None) -> Outcome:
        observed, terms = mode.slopes(self.rows, self.directions)
        reach = np.array([line.reach for line in self._lines])
        floor = self.site.tolerance.floor * np.outer(_is_single(self.directions), _is_single(self.rows))

        def compare() -> tuple[Vector, Matrix]:
            estimate = self.estimate
            sure = np.where(estimate.bound < np.abs(estimate.slope), np.abs(estimate.slope) - estimate.bound, 0.0)
            scale = sure.max(axis=0)
            comparison = Comparison(estimate, observed, terms, scale, self._magnitude, reach[:, None])
            return scale, comparison.verdict(self.site.tolerance, floor)

        scale, verdicts = compare()
        if unsettled := set(np.flatnonzero((verdicts != Verdict.SHARP).any(axis=1))) - self._climbed:
            for d in sorted(unsettled):
                self._climb(int(d))
            scale, verdicts = compare()

        def cell(d: int, k: int) -> Cell:
            numbers = observed[d, k], terms[d, k], scale[k], self._magnitude[k], reach[d]
            return Cell(
                self.site, mode, self.rows[k], self.directions[d], Comparison(self.estimate.at((d, k)), *numbers)
            )

        places = zip(*np.nonzero(verdicts > Verdict.AGREES), strict=True)
        cells = [(cell(d, k), bool(d < self._needed[0] and k < self._needed[1])) for d, k in places]
        return (inquiry or Inquiry()).pursue(sorted(cells, key=lambda pair: _priority(pair[0])))

    def _climb(self, d: int) -> None:
        self._climbed.add(d)
        for field, better in zip(self.estimate, Ladder(self._lines[d]).estimate(), strict=True):
            field[d] = better


def _priority(cell: Cell) -> tuple[bool, bool, bool, bool, float]:
    """Suspects first; then single outputs, exact zeros, slopes that are really there, and the largest errors."""
    absent = not abs(cell.estimate.slope) > cell.estimate.bound
    return cell.verdict is not Verdict.SUSPECT, len(cell.outputs) > 1, cell.observed != 0, absent, -cell.error


def _singles(weights: Vector, coordinates: np.ndarray) -> Matrix:
    matrix = np.zeros((len(coordinates), len(weights)))
    matrix[np.arange(len(coordinates)), coordinates] = weights[coordinates]
    return matrix


def _is_single(matrix: Matrix) -> np.ndarray:
    return np.array([np.count_nonzero(vector) == 1 for vector in matrix])
