"""One block of the Jacobian, squeezed to a single number: weighted outputs along one direction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gradconform.core.sources.differences.ladder import Estimate, Ladder, glance
from gradconform.core.sources.differences.line import Line, Matrix, Site
from gradconform.core.sources.differences.verdict import Comparison, Differentiator, Verdict
from gradconform.core.space import Entry, Vector

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Cell:
    site: Site
    mode: Differentiator
    row: Vector
    direction: Vector
    comparison: Comparison

    @cached_property
    def inputs(self) -> Indices:
        return np.flatnonzero(self.direction)

    @cached_property
    def outputs(self) -> Indices:
        return np.flatnonzero(self.row)

    @property
    def is_single(self) -> bool:
        return len(self.inputs) == len(self.outputs) == 1

    @property
    def estimate(self) -> Estimate:
        return self.comparison.estimate

    @property
    def observed(self) -> float:
        return float(self.comparison.observed)

    @property
    def error(self) -> float:
        return float(self.comparison.error)

    @cached_property
    def verdict(self) -> Verdict:
        """A sum gets no floor, since one badly wrong entry among a million hardly moves it."""
        tolerance = self.site.tolerance
        return Verdict(int(self.comparison.verdict(tolerance, tolerance.floor if self.is_single else 0.0)))

    @property
    def lenient_verdict(self) -> Verdict:
        return Verdict(int(self.comparison.verdict(self.site.tolerance, self.site.tolerance.floor)))

    @property
    def line(self) -> Line:
        return Line(self.site, self.row[None], self.direction)

    @property
    def own_size(self) -> float:
        """The multiple of the direction that moves some entry by its own size, and none by more."""
        return float(np.min(self.site.sizes[self.inputs] / np.abs(self.direction[self.inputs])))

    @property
    def input_entry(self) -> Entry:
        return self.site.function.inputs.entry(self.inputs[0])

    def remeasure(self, rows: Matrix, direction: Vector, *, quick: bool = False) -> list["Cell"]:
        """Cells for other rows or another direction. A quick one uses only the steps that served this cell."""
        line = Line(self.site, rows, direction)
        estimate = glance([line], float(self.estimate.step)).at(0) if quick else Ladder(line).estimate()
        return self.compare(line, estimate)

    def compare(self, line: Line, estimate: Estimate) -> list["Cell"]:
        observed, terms = self.mode.slopes(line.rows, line.direction[None])
        scale = self.comparison.scale
        return [
            Cell(
                self.site,
                self.mode,
                row,
                line.direction,
                Comparison(estimate.at(k), observed[0, k], terms[0, k], scale, line.magnitude[k], line.reach),
            )
            for k, row in enumerate(line.rows)
        ]

    def split_inputs(self, first: Indices | None = None, *, quick: bool = False) -> list["Cell"]:
        """Two cells that share out this one's inputs: `first` and the rest, or by default two halves."""
        parts = _share(self.direction, self.inputs[: len(self.inputs) // 2] if first is None else first)
        return [self.remeasure(self.row[None], part, quick=quick)[0] for part in parts]

    def split_outputs(self, *, quick: bool = False) -> list["Cell"]:
        return self.remeasure(_share(self.row, self.outputs[: len(self.outputs) // 2]), self.direction, quick=quick)


def _share(vector: Vector, first: Indices) -> Matrix:
    parts = np.zeros((2, len(vector)))
    parts[0, first] = vector[first]
    np.subtract(vector, parts[0], out=parts[1])
    return parts
