"""What is said about a mean gradient that is wrong."""

from typing import Any

import numpy as np

from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.limits import STANDARD_ERRORS, Tolerance
from gradconform.diagnose.entry import single_entry
from gradconform.run.estimators.segment import Segment

ADVICE = (
    "Look for a discrete sample with no score-function term, for a baseline that depends on its own sample, or for a "
    "score that is taken at a reparameterised sample.\nThe function's value must estimate the objective. If it is only "
    "a loss with the right gradient, give the objective as surrogate=."
)


def biased(trial: Trial, segment: Segment) -> Finding:
    entry = single_entry(segment.move)
    weight = float(np.asarray(trial.cotangent)[0]) if trial.subject.outputs.size == 1 else 1.0
    unit = weight * segment.move.largest.max()
    observed, expected = float(segment.claimed.mean() / unit), float(segment.measured.mean() / unit)
    is_zero = np.abs(segment.claimed).max() <= Tolerance.of(trial.subject.epsilon, 0.0).floor * abs(expected * unit)
    kind: Kind = "zeroed-gradient" if is_zero else "wrong-gradient"
    errors = abs(segment.bias) / segment.errors.mean(axis=1).std(ddof=1) * np.sqrt(segment.count)
    sureness = f", by {errors:,.0f} standard errors" * bool(np.isfinite(errors))
    where = (
        f"from {trial.point[entry] - segment.move[entry]:.3g} to {trial.point[entry] + segment.move[entry]:.3g}"
        if entry
        else "along a move of the whole array"
    )
    fields: dict[str, Any] = {"observed_by": "mean gradient", "expected_by": "slope of the mean", "advice": ADVICE}
    return Finding(
        kind=kind,
        message=f"The gradient is biased{sureness} in {segment.count:,} draws. The numbers are means {where}.",
        argument=trial.point.slots[segment.array].path,
        index=entry.indices if entry else None,
        observed=observed,
        expected=expected,
        bound=segment.margin(STANDARD_ERRORS) / abs(unit),
        **fields,
    )


def nonfinite(gradient: Vector) -> Finding:
    entry = gradient.argmax(lambda xp, slope: xp.where(xp.isfinite(slope), 0.0, 1.0))
    message = "In some draws the value is finite and the gradient is not, so the gradient has no mean."
    place: dict[str, Any] = {"argument": entry.slot.path, "index": entry.indices}
    return Finding(
        kind="nonfinite-gradient", message=message, observed=gradient[entry], observed_by="one draw", **place
    )
