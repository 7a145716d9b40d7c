"""Drawing until each array's mean gradient is confirmed or refuted. docs/estimators.md gives the method."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import OutOfBudget, Refusal, summarise
from gradconform.core.contract.evidence import Confirmed, Evidence, Refuted, Unresolved
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, HANDFUL, MOST_ALONE, STANDARD_ERRORS, Tolerance
from gradconform.core.numerics.moves import level_sizes
from gradconform.core.numerics.noise import SAMPLES, Noise
from gradconform.diagnose.entry import single_entry
from gradconform.run.estimators import findings
from gradconform.run.estimators.draws import Draws
from gradconform.run.estimators.segment import Segment

# Standard errors that a bias must exceed. Chance gets there once in 500 million looks, and a check takes a few hundred.
PROOF = 2 * STANDARD_ERRORS
FEWEST_DRAWS = 64  # for any verdict: they fix a standard deviation to a tenth
STILL_DRAWS = 300  # in which nothing must move, for a gradient of zero: a chance of 1% comes up 95 times in 100
SHORTER = 4  # from one length of a segment to the next
MOST_LENGTHS = 5
SCATTERED = (
    "The gradient scatters too much for {calls:,} calls{reached}. Raise budget=, average more samples in each call, "
    "check fewer arrays with wrt=, or allow a larger bias with accuracy=. A mean gradient of zero cannot be confirmed."
)


class Bias:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._draws, self._rng = trial, Draws(trial), trial.rng("segments")
        self._gradients, self._values = Noise(), Noise()
        self._segments: list[Segment] = []
        self._doubts: dict[int, str] = {}  # for the arrays that have a segment on which the function does not run
        self._planned = Counter[int]()  # the number of segments that each array needs
        self._nonfinite: Vector | None = None

    def is_random(self) -> bool:
        for _ in range(FEWEST_DRAWS):
            self._draw([])
            if self._gradients.count >= HANDFUL and self._has_varied:
                return True
        return self._has_varied

    def evidence(self) -> list[Evidence]:
        with suppress(OutOfBudget):
            self._settle()
        return list(self._evidence())

    @property
    def count(self) -> int:
        return self._gradients.count

    @property
    def _has_varied(self) -> bool:
        return bool(self._nonfinite or self._values.variance or self._gradients.variance.extent.any())

    def _settle(self) -> None:
        if self._nonfinite:
            return
        self._segments = [Segment(self._trial.point, i, move, self._trial.subject.epsilon) for i, move in self._moves()]
        self._planned.update(segment.array for segment in self._segments)
        self._segments = list(filter(None, map(self._of_best_length, self._segments)))
        while not (self._nonfinite or any(map(self._is_biased, self._segments))):
            # A bias on one side only may lie outside the function's domain, as beyond a probability of 1.
            self._segments = [one.scaled(1 / SHORTER) if self._is_one_sided(one) else one for one in self._segments]
            suspects = list(filter(self._is_suspect, self._segments))
            if not (active := suspects or list(filter(self._is_open, self._segments))):
                return
            fewest = min(segment.count for segment in active)
            for _ in range(max(fewest // 2, FEWEST_DRAWS - fewest)):
                for refused in self._draw(active):
                    active.remove(refused)
                    self._segments[self._segments.index(refused)] = refused.scaled(1 / SHORTER)

    def _draw(self, segments: list[Segment]) -> list[Segment]:
        """Returns those on which the function does not run."""
        draw, gradient = self._draws.next()
        if not np.isfinite(draw.value):
            raise Refusal(f"The value is {draw.value} in some draws. Check at a point where it is finite.")
        self._nonfinite = self._nonfinite if gradient.is_finite else gradient
        self._gradients, self._values = self._gradients.plus(gradient.finite), self._values.plus(draw.value)
        refused = []
        for segment in segments:
            try:
                segment.add(draw)
            except Refusal as refusal:
                self._doubts[segment.array] = f"Near the input: {summarise(refusal)}."
                refused.append(segment)
        return refused

    def _moves(self) -> Iterator[tuple[int, Vector]]:
        """Each entry of a small array alone. For a large one, along its mean gradient and in two random directions."""
        point, nothing = self._trial.point, self._trial.point.full(0.0)
        sizes = point.map(level_sizes, point.typical)
        for i, slot in ((i, slot) for i, slot in enumerate(point.slots) if slot.size):
            own, space = sizes.take([i]) / 2, self._trial.subject.inputs.take([i])
            if slot.size <= MOST_ALONE:
                signs = list(map(space.vector, np.eye(slot.size)))
            else:
                along = self._gradients.mean.take([i]).map(lambda xp, mean: xp.where(mean < 0, -1.0, 1.0) + 0 * mean)
                weights = (own.weights(self._rng) for _ in range(2))
                signs = [along, *(own.map(lambda xp, _, weight: xp.sign(weight), one) for one in weights)]
            yield from ((i, nothing.updated([i], move)) for sign in signs if (move := own * sign).extent.any())

    def _of_best_length(self, segment: Segment) -> Segment | None:
        """A long segment sees more jumps, and a short one less curvature. Tiny entries may have to move far."""
        best, least = None, np.inf
        longest = max(0.5 / segment.move.largest.max(), 1.0)  # A probability then stays valid on one side at least.
        factors = {longest, *(SHORTER**-i for i in range(MOST_LENGTHS))}
        for factor in sorted(factors, reverse=True):
            trying = segment.scaled(factor)
            if any(self._draw([trying]) for _ in range(HANDFUL)):
                continue
            margin = trying.margin(STANDARD_ERRORS, HANDFUL * FEWEST_DRAWS) / factor
            if best and not 2 * margin < least and factor < 1:
                break
            best, least = (trying, margin) if 2 * margin < least else (best, least)
        return best and best.scaled(1.0)  # The draws that chose it would flatter it.

    def _scale(self, segment: Segment) -> float:
        """The change that the array's mean gradient gives for such a move of all its entries, less what noise adds."""
        move = self._trial.point.full(0.0).updated([segment.array], self._extent(segment))
        mean, variance = self._gradients.mean, self._gradients.variance * (STANDARD_ERRORS / self.count)
        square = move.sums(lambda xp, move, mean, variance: [move**2 * (mean**2 - variance)], mean, variance).sum()
        scatter = segment.claimed.std(axis=0) * np.sqrt(STANDARD_ERRORS / segment.count)
        halves = np.abs(segment.claimed.mean(axis=0)) - scatter  # They have a slope even if the point has none.
        return float(max(np.sqrt(max(square, 0.0)), halves.min(), 0.0))

    def _extent(self, segment: Segment) -> Vector:
        own = segment.move.take([segment.array])
        return own.full(float(own.largest[0])) if single_entry(own) else own

    def _allowed(self, segment: Segment) -> float:
        tolerance = Tolerance.of(self._trial.subject.epsilon, self._trial.options.accuracy)
        return float(max(tolerance.floor, tolerance.accuracy) * max(self._scale(segment), abs(segment.measured.mean())))

    def _resolution(self, segment: Segment) -> float:
        if segment.count < FEWEST_DRAWS:
            return np.inf
        if self._is_zero(segment):
            return 0.0
        scale = self._scale(segment)
        return (abs(segment.bias) + segment.margin(STANDARD_ERRORS)) / scale if scale else np.inf

    def _is_zero(self, segment: Segment) -> bool:
        return segment.count >= STILL_DRAWS and not (segment.changes or segment.claimed.any())

    def _is_open(self, segment: Segment) -> bool:
        return self._resolution(segment) > max(COARSEST_RESOLUTION, self._trial.options.accuracy)

    def _exceeds(self, segment: Segment, deviations: float) -> bool:
        """An event that has hardly come up cannot be weighed."""
        is_seen = segment.count >= FEWEST_DRAWS and (segment.changes >= SAMPLES or not self._values.variance)
        return is_seen and abs(segment.bias) > self._allowed(segment) + segment.margin(deviations)

    def _is_suspect(self, segment: Segment) -> bool:
        return self._exceeds(segment, STANDARD_ERRORS)

    def _is_biased(self, segment: Segment) -> bool:
        return self._exceeds(segment, PROOF) and all(self._sides(segment, STANDARD_ERRORS))

    def _is_one_sided(self, segment: Segment) -> bool:
        return self._exceeds(segment, 2 * PROOF) and not all(self._sides(segment, STANDARD_ERRORS))

    def _sides(self, segment: Segment, deviations: float) -> list[bool]:
        biases = np.sign(segment.bias) * segment.errors.mean(axis=0)
        return [bias > segment.margin(deviations, side=side) for side, bias in enumerate(biases)]

    def _evidence(self) -> Iterator[Evidence]:
        trial = self._trial
        for i, claim in enumerate(trial.claims()):
            own = [segment for segment in self._segments if segment.array == i]
            resolution = max(map(self._resolution, own), default=np.inf if trial.point.slots[i].size else 0.0)
            if self._nonfinite and not self._nonfinite.take([i]).is_finite:
                yield Refuted(claim, findings.nonfinite(self._nonfinite.only([i])))
            elif biased := next(filter(self._is_biased, own), None):
                yield Refuted(claim, findings.biased(trial, biased))
            elif resolution <= max(COARSEST_RESOLUTION, trial.options.accuracy) and len(own) == self._planned[i]:
                yield Confirmed(claim, max(resolution, trial.options.accuracy), is_zero=not resolution)
            elif len(own) < self._planned[i] and i in self._doubts:
                yield Unresolved(claim, self._doubts[i])
            else:
                reached = f": a bias of {resolution:.0%} is not ruled out" * bool(resolution < np.inf)
                words = SCATTERED.format(calls=trial.binding.counter.count, reached=reached)
                yield Unresolved(claim, words, resolution if resolution < np.inf else None)
