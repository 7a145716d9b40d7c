"""Second derivatives: the first-order check, applied to the backend's own first derivative.

The cotangent or tangent is an input too, since in a composition it depends on the arguments.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradconform.core.diagnosis import explain, finding
from gradconform.core.errors import Unsupported
from gradconform.core.protocols.backend import Mode
from gradconform.core.results import Finding
from gradconform.core.sources.differences.fault_search import Inquiry
from gradconform.core.sources.differences.line import Site, scatter
from gradconform.core.sources.differences.projection import Cell
from gradconform.core.sources.differences.survey import Survey, balanced_direction, relative_direction
from gradconform.core.sources.differences.verdict import Forward, Reverse
from gradconform.core.space import Vector
from gradconform.core.subject import Function
from gradconform.core.trial import Trial

MODES: tuple[Mode, ...] = ("reverse", "forward")
FLOOR_GAIN = 30  # each differentiation magnifies the error of a solver or of a float32 constant
SPLITS = 4
VALUE_ULPS = 64
TINY = 1e-8  # an entry this small beside its neighbours or 1 needs a larger move than its own size to show anything
ADVICE = (
    "A rule must be differentiable itself: build it from the saved inputs and outputs, with the framework's operations."
)


def check(trial: Trial) -> Iterator[Finding]:
    if trial.doubt or trial.options.surrogate:
        trial.skip("second-order", "the first derivative is a surrogate's or is not confirmed")
        return
    with trial.measuring() as site:
        for inner in MODES if trial.options.all_modes else MODES[:1]:
            survey = None
            for outer in MODES:
                pair, found = f"{outer}-over-{inner}", None
                with trial.attempt(pair):
                    if outer == "forward" and trial.forward_gap:
                        raise Unsupported(trial.forward_gap)
                    backend = trial.backend.nested(
                        outer, inner, site.function.flat, site.function.inputs.unpack(site.point)
                    )
                    survey = survey or _survey(trial, site, inner)
                    found = _examine(trial, survey, site.function.on(backend).derivative(inner), outer, inner)
                if found:
                    yield found
                    return


def _survey(trial: Trial, site: Site, inner: Mode) -> Survey:
    seed: Vector = trial.cotangent if inner == "reverse" else balanced_direction(site)
    derivative = site.function.derivative(inner)
    point = derivative.inputs.rounded(np.concatenate([site.point, seed]))
    tolerance = replace(site.tolerance, floor=min(FLOOR_GAIN * site.tolerance.floor, site.tolerance.widest))
    outer = Site(
        derivative, derivative, point, derivative.value(point), tolerance, trial.rng(f"over {inner}")
    ).quickened()
    if not np.isfinite(outer.value).any():
        raise ValueError(f"the first derivative in {inner} mode is not finite")
    directions = [relative_direction(outer)]
    if (outer.sizes < TINY * outer.typical).any():
        directions.append(balanced_direction(outer))
    if (tiny := (outer.sizes > 0) & (outer.typical < TINY)).any():
        directions.append(tiny * scatter(outer.rng, len(point)))
    return Survey.light(outer, *directions)


def _examine(trial: Trial, survey: Survey, derivative: Function, outer: Mode, inner: Mode) -> Finding | None:
    pair = f"{outer}-over-{inner}"
    survey = survey.of(derivative)
    mode = Reverse(survey.site) if outer == "reverse" else Forward(survey.site)
    outcome = survey.examine(mode, Inquiry(most_faults=1, splits=SPLITS))
    for fault in outcome.faults:
        if _is_negligible(trial, fault.cell, inner):
            continue
        message = f"The first derivative is right, but its own derivative, by {pair}, is not."
        return replace(finding(fault, "wrong-second-order", message, ADVICE), observed_by=pair)
    if outcome.doubts:
        trial.skip(pair, explain(outcome.doubts).replace("The function", "The first derivative", 1))
    return None


def _is_negligible(trial: Trial, cell: Cell, inner: Mode) -> bool:
    """Curvature in a saturated tail, such as p - p**2 at p = 1, is lost in the rounding of what it is computed from."""
    site = trial.site
    first = np.abs(np.nan_to_num(cell.site.value, posinf=0.0, neginf=0.0)).max()
    value = np.abs(np.nan_to_num(site.value * trial.cotangent)).max()
    value /= site.typical.max() if inner == "reverse" else 1.0
    allowed = site.tolerance.rounding * first + VALUE_ULPS * site.tolerance.epsilon * value
    # A constant has no scale but its input's own.
    reach = cell.own_size if trial.survey.estimate.still.all() else cell.comparison.reach
    return bool(cell.error * reach <= allowed * np.abs(cell.row).max())
