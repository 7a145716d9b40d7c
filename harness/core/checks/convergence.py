"""A gradient that is exact only in the limit, as a continuous adjoint's is, converges at its declared order.

At each step count it is compared with differences of the function at that same count.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.checks.sizes import at_sizes, exponent, largest_sizes
from gradconform.core.checks.sources import reference_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import REVERSE, Claim, Confirmed, Evidence, Refuted, Unresolved, attempt
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.ladder import three_step_estimate
from gradconform.core.numerics.limits import DIRECTIONS, STANDARD_ERRORS, Tolerance
from gradconform.core.numerics.line import Line, Rows
from gradconform.core.numerics.moves import natural_sizes, relative_move

SHARE_OF_ORDER = 0.75  # of the declared rate: two finite step counts do not show all of it
ADVICE = (
    "An error that does not fall is a wrong rule, not a coarse grid. If the grid is too coarse, declare more steps."
)


class Slopes(NamedTuple):
    """Along each direction."""

    paths: list[str]
    observed: Numbers
    expected: Numbers
    bound: Numbers

    @property
    def error(self) -> float:
        return self.share(self.observed - self.expected)

    @property
    def uncertainty(self) -> float:
        """The least relative error that a rate is taken from."""
        return STANDARD_ERRORS * self.share(self.bound)

    def share(self, vector: Numbers) -> float:
        return float(np.linalg.norm(vector) / (np.linalg.norm(self.expected) or 1.0))

    def of(self, path: str) -> "Slopes":
        mine = np.array(self.paths) == path
        return Slopes([path], self.observed[mine], self.expected[mine], self.bound[mine])


def check(trial: Trial) -> list[Evidence]:
    later = Unresolved(Claim("forward and second-order"), "the gradient is declared to be exact only in the limit")
    return [later, *attempt(trial.claims(), partial(_examine, trial))]


def _examine(trial: Trial) -> Iterator[Evidence]:
    try:
        coarse, fine = at_sizes(trial, _slopes)
    except Refusal as refusal:
        raise Refusal(f"The rate of convergence is unknown: {summarise(refusal)}.") from refusal
    yield Confirmed(Claim("convergence"))
    paths = list(dict.fromkeys(fine.paths))
    findings = [finding for path in paths if (finding := _unusable(path, fine.of(path)))]
    floor = Tolerance.of(trial.subject.inputs.epsilon, 0.0).floor
    if findings := findings or list(_too_slow(trial, coarse, fine, floor, SHARE_OF_ORDER)):
        yield from (Refuted(Claim(REVERSE, finding.argument or ""), finding) for finding in findings)
        return
    for claim, slot in zip(trial.claims(), trial.subject.inputs.slots, strict=True):
        own_coarse, own = coarse.of(claim.array), fine.of(claim.array)
        uncertainty = max(own_coarse.uncertainty, own.uncertainty)
        if not (own.observed.any() or (np.abs(own.expected) > own.bound).any()):
            yield Confirmed(claim, floor)  # Nothing moves with it, and its gradient is zero.
        elif not uncertainty < Tolerance.of(slot.epsilon, trial.options.accuracy).required_resolution:
            yield Unresolved(claim, "The rate of convergence is unknown: finite differences cannot resolve the slope.")
        # One array's error may pass through zero at the coarser size, so it need not fall below the whole's there.
        elif finding := next(_too_slow(trial, own_coarse, own, max(floor, coarse.error), SHARE_OF_ORDER / 2), None):
            yield Refuted(claim, finding)
        else:
            yield Confirmed(claim, max(own.error, uncertainty, floor))


def _too_slow(trial: Trial, coarse: Slopes, fine: Slopes, floor: float, share: float) -> Iterator[Finding]:
    """A finding if the error is above the floor, and falls at less than this share of the declared order."""
    floor, order = max(floor, coarse.uncertainty, fine.uncertainty), trial.options.order or 0.0
    if not fine.error > floor or (rate := -exponent(trial, max(coarse.error, floor), fine.error)) >= share * order:
        return
    start, end = largest_sizes(trial)
    yield Finding(
        kind="wrong-gradient",
        message=f"The gradient does not converge at its declared order. Its relative error is {coarse.error:.1e} "
        f"at {start:,} steps and {fine.error:.1e} at {end:,}.",
        argument=fine.paths[int(np.argmax(np.abs(fine.observed - fine.expected)))],
        observed=round(rate, 2),
        expected=float(order),
        observed_by="measured order",
        expected_by="declared order",
        advice=ADVICE,
    )


def _unusable(path: str, slopes: Slopes) -> Finding | None:
    """Faults that no rate is needed for, and that a small argument could hide in the whole gradient's error."""
    if not (np.abs(slopes.expected) > STANDARD_ERRORS * slopes.bound).any():
        return None
    kind: Kind
    if not (finite := np.isfinite(slopes.observed)).all():
        kind, i = "nonfinite-gradient", int(np.argmin(finite))
        message = "The derivative is finite here, but the gradient is not."
    elif not slopes.observed.any():
        kind, i = "zeroed-gradient", int(np.argmax(np.abs(slopes.expected)))
        message = "The output moves with this argument, but no gradient reaches it."
    else:
        return None
    return Finding(
        kind=kind,
        argument=path,
        message=f"{message} The numbers are for a move in proportion to its entries.",
        observed=float(slopes.observed[i]),
        expected=float(slopes.expected[i]),
        bound=float(slopes.bound[i]),
        observed_by="reverse mode",
        expected_by="finite differences",
    )


def _slopes(trial: Trial) -> Slopes:
    base, gradient, rows = reference_of(trial).base, trial.subject.gradient(trial.point, trial.cotangent), []
    for path, direction in _directions(trial):
        estimate = three_step_estimate(Line(base, Rows(trial.cotangent), direction)).at(0)
        rows.append((path, direction.dot(gradient).sum(), estimate.slope, estimate.bound))
    paths, *columns = zip(*rows, strict=True)
    return Slopes(list(paths), *map(np.array, columns))


def _directions(trial: Trial) -> Iterator[tuple[str, Vector]]:
    """Every entry of an array that has few, and otherwise random ones."""
    point, rng, sizes = trial.point, trial.rng("convergence"), trial.point.map(natural_sizes, trial.point.typical)
    for i, slot in enumerate(point.slots):
        if slot.size > DIRECTIONS:
            yield from ((slot.path, relative_move(point, rng).only([i])) for _ in range(DIRECTIONS))
        else:
            singles = map(trial.subject.inputs.take([i]).vector, np.eye(slot.size))
            yield from ((slot.path, point.full(0.0).updated([i], single) * sizes) for single in singles)
