"""Where the rules were judged in float64, the gradient in the user's own precision agrees with that one."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.compare import Difference, gradient_finding
from gradconform.core.diagnosis import reverse_finding
from gradconform.core.results import Finding
from gradconform.core.sources.differences.survey import Survey
from gradconform.core.sources.differences.verdict import Reverse
from gradconform.core.trial import Trial

ROUNDING_ULPS = 16
RESIDUE_ULPS = 64  # of 1: what is left of a gradient that cancels to zero
CLOSE = 1e-3  # of an array's gradient: a few units of a large network fall on the other side of a kink
USABLE = 0.05  # with more lost than this, the gradient in float64 says little about the user's


def check(trial: Trial) -> Iterator[Finding]:
    if not trial.is_widened:
        return
    narrow, wide, inputs = trial.gradient, trial.measured_gradient, trial.function.inputs
    overflowed = np.flatnonzero(~np.isfinite(narrow) & np.isfinite(wide))
    if len(overflowed) and not trial.doubt and np.isfinite(trial.value).all():
        i = int(overflowed[0])
        dtype = inputs.entry(i).slot.dtype
        if np.isfinite(inputs.rounded(wide)[i]):
            message = f"The gradient is not finite in {dtype}, although it is in float64 and would fit."
            labels = {"observed_by": f"in {dtype}", "expected_by": "in float64"}
            difference = Difference(i, float(narrow[i]), float(wide[i]))
            yield gradient_finding("nonfinite-gradient", message, inputs, difference, trial.cotangent, **labels)
            return

    lost = _share_lost(trial)
    if lost <= max(CLOSE, ROUNDING_ULPS * trial.function.epsilon, trial.options.accuracy):
        return
    survey = Survey.thorough(trial.native_site, trial.cotangent, narrow)
    outcome = survey.examine(Reverse(trial.native_site, (trial.cotangent, narrow)))
    for fault in outcome.faults:
        yield reverse_finding(fault, survey, trial.cotangent, narrow)
    if outcome.doubts and lost > USABLE and not trial.doubt:
        trial.doubt = (
            "The gradient is right in float64, but in the arguments' own precision it is far from that, and "
            "differences there are too coarse to say why. Look for cancellation, or a kink within rounding."
        )


def _share_lost(trial: Trial) -> float:
    """The largest relative error of any array's gradient. One that is negligible beside the others does not count."""
    site = trial.native_site
    wide = np.nan_to_num(trial.measured_gradient * site.typical, posinf=0.0, neginf=0.0)
    error = np.where(np.isfinite(trial.measured_gradient), trial.gradient * site.typical - wide, 0.0)
    size = np.abs(trial.gradient)
    error[(size <= RESIDUE_ULPS * trial.function.epsilon) & (np.abs(trial.measured_gradient) <= CLOSE * size)] = 0.0
    least = np.sqrt(trial.function.epsilon) * max(
        np.abs(wide).max(), np.abs(np.nan_to_num(site.value * trial.cotangent)).max()
    )
    shares = [
        np.linalg.norm(error[span]) / (np.linalg.norm(wide[span]) + least * np.sqrt(span.stop - span.start))
        for span in site.function.inputs.spans
        if error[span].any()
    ]
    return float(np.nan_to_num(shares, nan=np.inf).max(initial=0.0))
