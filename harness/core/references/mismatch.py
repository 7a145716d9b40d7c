"""Deciding whether a bias of the caller's derivative against its float64 form is a fault, or only lost precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gradconform.core.numerics.explanations import EXPLAINERS, Explainer, Explanation, Reason
from gradconform.core.numerics.fault_search import Fault, FaultSearch
from gradconform.core.numerics.ladder import ROUNDING_ULPS, Ladder, three_step_estimate, usual_step
from gradconform.core.numerics.limits import FLOAT64
from gradconform.core.numerics.line import BasePoint, Line
from gradconform.core.numerics.modes import Differentiator, Reverse
from gradconform.core.numerics.projection import Projection, Verdict, reach
from gradconform.core.protocols.vectors import Vector, finite, largest, norm
from gradconform.core.references.rounding import Rounding


@dataclass(frozen=True)
class Mismatch:
    base: BasePoint  # the caller's derivative, against the wide form's values
    native: BasePoint  # the same, against the caller's values
    values: Rounding  # of the function's own value
    explainers: Sequence[Explainer]
    is_factor: bool = False  # The bias is a steady factor, which is a fault however little it moves the value.

    def fault(self, mode: Differentiator, row: Vector, direction: Vector) -> Fault | None:
        """The fault, if differences bear it out. The row or the direction picks out the biased entries."""
        line = Line(self.base, row[None], direction)
        (whole,) = Projection.along(line, mode, three_step_estimate(line))
        if isinstance(mode, Reverse) and not self._is_material(whole):
            return None  # No single entry of it can be. In forward mode one can, since its direction is scaled down.
        whole = whole.with_estimate(Ladder(line).estimate().at(0))
        explainers: Sequence[Explainer] = (*self.explainers, partial(self.lost_precision, whole=whole))
        # The function is known to be smooth enough, and the bias to be no noise, so the usual excuses do not apply.
        search = FaultSearch(None, explainers, splits=0, usual=() if self.is_factor else EXPLAINERS)
        search.pursue(whole, needed=False)
        return next(iter(search.faults.values()), None)

    def lost_precision(self, suspect: Projection, whole: Projection | None = None) -> Explanation | None:
        """For a mismatch of the caller's derivative, which may have been narrowed from a `whole` one."""
        if not np.isfinite(suspect.observed):
            derivative = np.where(suspect.direction == 0, 0.0, suspect.estimate.slope / largest(suspect.direction))
            fits = np.isfinite(suspect.mode.function.inputs.rounded(derivative)).all()
            return None if fits and np.isfinite(self.native.value).all() else Explanation(Reason.PRECISION)
        is_material = self._is_material(suspect) or (whole is not None and self._is_material(whole))
        if not is_material or self._is_right_in_own_type(suspect):
            return Explanation(Reason.PRECISION)
        return None

    def _is_material(self, projection: Projection) -> bool:
        """Whether the error, over a move of the arrays by their own size, is beyond the error of the value itself."""
        if self.is_factor:
            return True
        values = self.values
        noise = values.epsilon * np.abs(finite(values.expected)) + values.entries.deviation
        for span in values.space.spans:  # One entry's error may be small by chance, so it is at least the usual one.
            error = np.abs(finite(values.error[span]))
            noise[span] += np.maximum(error, np.median(error) if error.size else 0.0)
        sizes = np.maximum(self.base.sizes, self.base.typical)
        # A function that needs small steps, as one near saturation does, keeps its slope only over a short way.
        straight = float(projection.estimate.step) / usual_step(FLOAT64)
        effect = projection.error * min(straight, reach(projection.direction, sizes))
        moved = self.base.truth.value_or_nan(self.base.point + usual_step(FLOAT64) * projection.direction)
        return bool(effect > ROUNDING_ULPS * norm(np.where(moved != self.base.value, projection.row * noise, 0.0)))

    def _is_right_in_own_type(self, suspect: Projection) -> bool:
        """Whether the caller's own values have a kink here, or the backend's slope and not the wide form's."""
        line = Line(self.native, suspect.row[None], suspect.direction)
        own = suspect.with_estimate(Ladder(line).estimate().at(0))
        return bool(own.estimate.kinked or (own.verdict is Verdict.AGREES and own.estimate.bound < suspect.error / 2))
