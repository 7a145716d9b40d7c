"""Following up a projection that does not agree: down to one entry, and to a fault, a doubt or a wider bound."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gradconform.core.binding.space import Entry
from gradconform.core.contract.errors import Refusal
from gradconform.core.numerics.explanations import EXPLAINERS, Explainer, Explanation, Reason, singular_elsewhere
from gradconform.core.numerics.ladder import RATIO, Ladder
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION
from gradconform.core.numerics.line import Line
from gradconform.core.numerics.projection import Indices, Projection, Verdict
from gradconform.core.numerics.shortcut import plain_mismatch
from gradconform.core.protocols.lazy import entrywise
from gradconform.core.protocols.vectors import Vector, finite

MOST_RECHECKS = 40  # Mismatches examined in full: two for each entry of a small array, and a few over.
MOST_SPLITS = 8  # Of projections with a kink or a mismatch, in search of a fault in the rest.
RECHECK_STEP_FACTOR = RATIO**-0.5  # So that a recheck shares no step with the first ladder.
MIN_ERROR_SHARE = 0.25  # Descend into a half only if it has this share of the error: a half, less room for noise.


@dataclass(frozen=True)
class Fault:
    projection: Projection
    steps: Vector  # multiples of the direction, from large to small
    slopes: Vector  # the central difference at each
    observed: float  # the projection's slope as the caller's own types compute it


@dataclass(frozen=True)
class Doubt:
    reason: Reason
    entry: Entry | None = None
    resolution: float | None = None  # where it was measured, but too coarsely


class FaultSearch:
    """The work is bounded, so whatever is still open at the end is a doubt. Results are kept by input array."""

    def __init__(
        self,
        gradient: Vector | None,
        explainers: Sequence[Explainer] = (),
        splits: int = MOST_SPLITS,
        usual: Sequence[Explainer] = EXPLAINERS,
    ) -> None:
        """`gradient` tells which entries are large. These `explainers` are tried before the `usual` ones."""
        self.faults: dict[int, Fault] = {}
        self.doubts: dict[int, Doubt] = {}  # each keeps its array from being confirmed
        self.remarks: dict[int, Doubt] = {}  # why an array's bound was widened
        self.excused: list[Projection] = []  # the mismatches that were explained, with a wider bound and no doubt
        self._gradient, self._explainers = gradient, (*explainers, *usual)
        self._splits, self._rechecks = splits, MOST_RECHECKS

    def take_shortcut(self, projection: Projection) -> bool:
        """Record the fault if the mismatch is so plain that it needs no ladder. Returns whether its array has one."""
        if self.faults.keys() & projection.base.arrays_in(projection.direction):
            return True
        found = plain_mismatch(projection)
        if found and not any(
            explainer(found.suspect) for explainer in self._explainers if explainer not in found.ruled_out
        ):
            self.faults[found.suspect.array] = Fault(found.suspect, found.steps, found.slopes, found.suspect.observed)
            return True
        return False

    def pursue(self, projection: Projection, *, needed: bool) -> float:
        """How far the backend's slope may be from the truth; infinite after a fault or a doubt.

        A projection that is not `needed` is there only to catch faults, and raises no doubt.
        """
        if projection.verdict is Verdict.AGREES:
            return projection.uncertainty
        if self.faults.keys() & projection.base.arrays_in(projection.direction):
            return np.inf
        if projection.verdict is Verdict.DIFFERS:
            return self._recheck(projection, needed)
        return self._split(projection) if needed else np.inf

    def _recheck(self, whole: Projection, needed: bool) -> float:
        """Narrow a mismatch to one entry and measure it again. Unless that is a fault, go on with the other entries."""
        if not self._rechecks:
            if whole.verdict_with_floor is Verdict.AGREES:
                return whole.uncertainty
            return self._doubt(whole, Reason.NOISE) if needed else np.inf
        self._rechecks -= 1
        narrowed = narrow(whole)
        # The steps must go down to the last digits of the entries that are left, however small those are.
        shrink = min(narrowed.own_size, 1.0)
        line = Line(whole.base, narrowed.row[None], narrowed.direction * shrink)
        ladder = Ladder(line, RECHECK_STEP_FACTOR)
        (suspect,) = Projection.along(line, whole.mode, ladder.estimate(), whole.comparison.scale)
        explainer, explanation = self._explain(suspect)
        if explanation is None:
            self.faults.setdefault(suspect.array, Fault(suspect, ladder.steps, ladder.central[:, 0], suspect.observed))
            return np.inf
        uncertainty = explanation.uncertainty / shrink
        if np.isfinite(uncertainty):
            self.remarks.setdefault(suspect.array, Doubt(explanation.reason, _entry(suspect)))
            if explainer:
                self.excused.append(suspect)
        elif needed and explainer is singular_elsewhere:  # This entry is only a victim, so it is not named.
            self.doubts.setdefault(suspect.array, Doubt(explanation.reason))
        elif needed:
            self._doubt(suspect, explanation.reason)
        if narrowed is whole:
            return uncertainty
        if np.isfinite(uncertainty) and explainer and (better := explainer(whole)) and better.uncertainty < whole.error:
            return better.uncertainty
        self._pursue_rest(whole, narrowed)
        return whole.uncertainty if np.isfinite(uncertainty) else np.inf

    def _explain(self, suspect: Projection) -> tuple[Explainer | None, Explanation | None]:
        if (verdict := suspect.verdict_with_floor) is not Verdict.DIFFERS:
            uncertainty = suspect.uncertainty if verdict is Verdict.AGREES else np.inf
            return None, Explanation(_why_unclear(suspect), uncertainty)
        found = ((explainer, explainer(suspect)) for explainer in self._explainers)
        return next((pair for pair in found if pair[1]), (None, None))

    def _pursue_rest(self, whole: Projection, examined: Projection) -> None:
        """An error that is harmless in a large entry can hide a real one in small entries, or in other outputs."""
        if not self._splits:
            return
        self._splits -= 1
        row, direction = whole.row, whole.direction - examined.direction
        if not direction.any():
            row, direction = whole.row - examined.row, whole.direction
        elif self._gradient is not None:  # Entries that are large beside the whole error are confirmed already.
            small = partial(_small_terms, whole.tolerance.floor, whole.error * REQUIRED_RESOLUTION)
            direction = entrywise(small, direction, self._gradient)
        if direction.any():
            self.pursue(whole.remeasure(row[None], direction)[0], needed=False)

    def _split(self, projection: Projection) -> float:
        """Judge the parts of a projection that has no bound."""
        if projection.is_single and self._rechecks and not self.doubts:
            self._rechecks -= 1  # One ladder can be unlucky, as when rounded values line up by chance.
            again = projection.with_estimate(Ladder(projection.line, RECHECK_STEP_FACTOR).estimate().at(0))
            if again.verdict is Verdict.AGREES:
                return again.uncertainty
        kinks = _kinks(projection) if len(projection.inputs) > 1 else np.array([projection.inputs[0]])
        if projection.is_single or not self._splits:
            return self._doubt(projection, _why_unclear(projection), kinks)
        self._splits -= 1
        if len(projection.inputs) == 1:
            parts = projection.split_outputs()
        else:
            parts = projection.split_inputs(kinks if 0 < len(kinks) < len(projection.inputs) else None)[::-1]
        return sum(self.pursue(part, needed=True) for part in parts)

    def _doubt(self, projection: Projection, reason: Reason, kinks: Indices | None = None) -> float:
        inputs, array, entry = projection.base.function.inputs, projection.array, _entry(projection)
        if kinks is not None and len(kinks) and reason is not Reason.NOISE:
            array, entry = inputs.position(kinks[0]), inputs.entry(kinks[0])
        elif reason is Reason.EDGE and len(projection.base.arrays_in(projection.direction)) > 1:
            return np.inf  # Which array is at the edge shows when they are moved one by one.
        if array not in self.doubts or (entry and not self.doubts[array].entry):
            self.doubts[array] = Doubt(reason, entry)
        return np.inf


def _small_terms(floor: float, most: float, direction: Vector, gradient: Vector) -> Vector:
    """It reads the direction once. Reading a lazy one twice would double its cost at each level of the search."""
    return np.where(floor * np.abs(finite(gradient) * direction) > most, 0.0, direction)


def narrow(projection: Projection) -> Projection:
    """Halve the inputs and then the outputs, for as long as one half carries the mismatch."""
    while len(projection.inputs) > 1 and (half := _worse_half(projection, projection.split_inputs)):
        projection = half
    while len(projection.outputs) > 1 and (half := _worse_half(projection, projection.split_outputs)):
        projection = half
    return projection


def _worse_half(projection: Projection, split: Callable[..., list[Projection]]) -> Projection | None:
    for quick in (True, False):
        halves = [half for half in split(quick=quick) if half.verdict is Verdict.DIFFERS]
        worst = max(halves, key=lambda half: (half.error, abs(float(half.estimate.slope))), default=None)
        if worst and worst.error >= MIN_ERROR_SHARE * projection.error:
            return worst
    return None


def _kinks(projection: Projection) -> Indices:
    """The inputs whose gradient jumps across the point, worst first. Only a guess at where to cut."""
    base = projection.base
    move = np.sqrt(base.epsilon) * projection.direction
    try:
        ahead, behind = (base.function.gradient(base.point + sign * move, projection.row) for sign in (1, -1))
    except Refusal:
        return np.zeros(0, np.intp)
    jumps = np.where(projection.direction == 0, 0.0, np.abs((ahead - behind) * projection.direction))
    jumps[~np.isfinite(jumps)] = np.inf
    is_chosen = (jumps > 0) & (jumps >= REQUIRED_RESOLUTION * jumps.max())
    return np.flatnonzero(is_chosen)[np.argsort(-jumps[is_chosen], kind="stable")]


def _entry(projection: Projection) -> Entry | None:
    return projection.input_entry if len(projection.inputs) == 1 else None


def _why_unclear(projection: Projection) -> Reason:
    return Reason.EDGE if projection.estimate.undefined else Reason.KINK if projection.estimate.kinked else Reason.NOISE
