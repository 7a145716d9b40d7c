"""A verdict on reverse mode in the fewest calls, which stands if a budget runs out before a better one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.checks import reverse
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import REVERSE, Claim, Confirmed, Evidence, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.ladder import RATIO, three_step_estimate, usual_step
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT64, REQUIRED_RESOLUTION
from gradconform.core.numerics.modes import slope
from gradconform.core.numerics.projection import CLEAR, Projection, Verdict
from gradconform.core.numerics.search import Resolved
from gradconform.core.references.examination import Examination


def check(trial: Trial) -> list[Evidence]:
    examination = replace(trial.examination, thorough=False)

    def examine() -> Iterator[Evidence]:
        if found := _gross_error(trial, examination):
            yield Refuted(Claim(REVERSE, found.argument or ""), found)
            return
        for array, outcome in examination.examine("reverse").items():
            if isinstance(outcome, Resolved):
                # So few moves may miss an error in an array's small entries, so no more than a pass needs is claimed.
                yield Confirmed(trial.claims()[array], max(outcome.resolution, REQUIRED_RESOLUTION))

    return reverse.judged_by(trial, examine)


def _gross_error(trial: Trial, examination: Examination) -> Finding | None:
    base, mode, inputs = examination.base, examination.mode("reverse"), trial.subject.inputs
    move = examination.moves.first(tuple(base.arrays_in(base.sizes)))[0]
    move.use_three_steps()
    line = move.line(base)
    (whole,) = Projection.along(line, mode, move.estimate)
    # Narrower types may lose that much to cancellation, which only the full examination can rule out.
    least = REQUIRED_RESOLUTION if trial.epsilon == FLOAT64 else COARSEST_RESOLUTION
    error, first = whole.error, whole.estimate
    if whole.verdict is not Verdict.DIFFERS or error < max(CLEAR * first.bound, least * whole.comparison.slope_scale):
        return None
    second = three_step_estimate(line, usual_step(base.epsilon) / np.sqrt(RATIO)).at(0)
    if first.slope == 0 or not CLEAR * (second.bound + abs(second.slope - first.slope)) < error:
        return None
    # At a tie the backend's slope jumps, although the differences converge.
    nudge = np.sqrt(trial.subject.epsilon) * line.direction
    beside = (slope(mode.at(base.point + sign * nudge), whole.row, line.direction) for sign in (1, -1))
    if not all(abs(other - whole.observed) < error / 4 for other in beside):
        return None
    weight = float(whole.row[0]) if len(whole.row) == 1 else 1.0
    ratio = whole.observed / first.slope
    return Finding(
        kind="wrong-gradient" if trial.first.gradient.any() else "zeroed-gradient",
        message=f"The gradient is wrong. Along a random direction it is {ratio:.4g} times the slope.",
        argument=inputs.slots[0].path if len(inputs.slots) == 1 else None,
        observed=whole.observed / weight,
        expected=float(first.slope) / weight,
        bound=float(first.bound) / abs(weight),
        observed_by=mode.name,
        expected_by="finite differences",
        advice="A larger budget= would name the entry.",
    )
