"""A gradient that is exact only in the limit, as a continuous adjoint's is, converges at its declared order.

At each step count it is compared with differences of the function at that same count.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradconform.core.checks.sizes import at_sizes, exponent, largest_sizes
from gradconform.core.results import Finding, Kind
from gradconform.core.sources.differences.ladder import glance
from gradconform.core.sources.differences.line import Line, scatter
from gradconform.core.space import Vector
from gradconform.core.trial import Trial

MOST_DIRECTIONS = 4  # in each array: every entry if it has no more, and otherwise random ones
SHARE_OF_ORDER = 0.75  # of the declared rate: two finite step counts do not show all of it
RESOLVED = 4.0  # times the bound of the differences: the least error that a rate is taken from
ADVICE = (
    "An error that does not fall is a wrong rule, not a coarse grid. If the grid is too coarse, declare more steps."
)


class Slopes(NamedTuple):
    """Along each direction."""

    paths: list[str]
    observed: Vector
    expected: Vector
    bound: Vector

    @property
    def error(self) -> float:
        return self.share(self.observed - self.expected)

    def share(self, vector: Vector) -> float:
        return float(np.linalg.norm(vector) / (np.linalg.norm(self.expected) or 1.0))

    def of(self, path: str) -> "Slopes":
        mine = np.array(self.paths) == path
        return Slopes([path], self.observed[mine], self.expected[mine], self.bound[mine])


def check(trial: Trial) -> Iterator[Finding]:
    trial.skip("forward and second-order", "the gradient is declared to be exact only in the limit")
    coarse, fine = at_sizes(trial, _slopes)
    paths = list(dict.fromkeys(fine.paths))
    if found := [finding for path in paths if (finding := _unusable(path, fine.of(path)))]:
        yield from found
        return
    uncertainty = RESOLVED * max(slopes.share(slopes.bound) for slopes in (coarse, fine))
    if not uncertainty < trial.tolerance.widest:
        trial.skip("convergence", "finite differences cannot resolve the function's slope")
        return
    floor, order = max(uncertainty, trial.tolerance.floor), trial.options.order or 0.0
    if (
        fine.error <= floor
        or (rate := -exponent(trial, max(coarse.error, floor), fine.error)) >= SHARE_OF_ORDER * order
    ):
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
    if not (np.abs(slopes.expected) > RESOLVED * slopes.bound).any():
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
    trial.gradient = trial.function.gradient(trial.point, trial.cotangent)
    rows = []
    with trial.measuring() as site:
        for path, direction in _directions(trial):
            direction *= site.sizes
            estimate = glance([Line(site, trial.cotangent[None], direction)]).at((0, 0))
            moved = direction != 0
            rows.append((path, trial.measured_gradient[moved] @ direction[moved], estimate.slope, estimate.bound))
    paths, *columns = zip(*rows, strict=True)
    return Slopes(list(paths), *map(np.array, columns))


def _directions(trial: Trial) -> Iterator[tuple[str, Vector]]:
    inputs, rng = trial.function.inputs, trial.rng("convergence")
    for slot, span in zip(inputs.slots, inputs.spans, strict=True):
        few = slot.size <= MOST_DIRECTIONS
        for part in np.eye(slot.size) if few else [scatter(rng, slot.size) for _ in range(MOST_DIRECTIONS)]:
            direction = np.zeros(inputs.size)
            direction[span] = part
            yield slot.path, direction
