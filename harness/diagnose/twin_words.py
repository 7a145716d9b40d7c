"""Putting a mismatch with the twin into words: where it lies, and how many times the expected rounding it is."""

import numpy as np

from gradconform.core.checks.reverse import NEARBY
from gradconform.core.checks.twin import LONG_SUMS
from gradconform.core.contract.evidence import Derivative, Refuted
from gradconform.core.contract.results import Finding, entry
from gradconform.core.numerics.compare import Compared
from gradconform.diagnose.regions import QUIET, WHOLE, error_map, locate

NOUNS = {"wrong-value": "value", "wrong-tangent": "tangent", "wrong-second-order": "second derivative"}
ADVICE = {
    "nonfinite": "Look for overflow, for 0 * inf in a masked lane, or for memory that is read before it is written.",
    "factor": "Look for a scale or a count, such as a mean over the wrong number of terms.",
    "bias": "Look for a term that is missing, or for a bound or a mask at the edge of a block.",
    "noise": "Look for a long sum or a subtraction in a narrow type, and do it in float32.",
}


def describe(refuted: Refuted, mismatch: Compared) -> Finding:
    finding, about, slot = refuted.finding, refuted.claim.about, mismatch.entries.error.slots[0]
    kind = "wrong-gradient" if finding.kind.endswith("-gradient") else finding.kind
    observed, expected, error, variance = (np.asarray(vector).reshape(slot.grid) for vector in mismatch.entries)
    multiples, noun = np.abs(error) / np.sqrt(variance), NOUNS.get(kind, "gradient")
    shown = multiples.max(axis=-1) if slot.is_complex else multiples
    region = WHOLE if mismatch.symptom == "factor" else locate(shown)
    worst = np.unravel_index(np.argmax(multiples), multiples.shape)
    chosen = np.zeros(multiples.shape, bool)
    chosen[region.box] = True if region.is_whole else multiples[region.box] > QUIET
    chosen[worst] = True
    rounding = np.sqrt(variance[chosen] / variance.max())
    multiple = float(np.linalg.norm(multiples[chosen] * rounding) / np.linalg.norm(rounding))
    words, size = region.words, f"{multiple:,.0f}" if multiple >= 10 else f"{multiple:.1f}"
    where = f" in {words}" * bool(slot.shape)
    if mismatch.symptom == "nonfinite":
        kind = "nonfinite-gradient" if kind == "wrong-gradient" else kind
        message = f"The {noun} is not finite{where}, and the twin's is."
    elif not observed[chosen].any():
        kind = "zeroed-gradient" if kind == "wrong-gradient" else kind
        message = f"The {noun} is zero{where}, and the twin's is not. The error is {size} times the expected rounding."
    elif mismatch.symptom == "factor":
        message = f"The {noun} is {1 + mismatch.factor:.4g} times the twin's{where}."
        message += f" The error is {size} times the expected rounding, and stays the same at nearby inputs."
    else:
        message = f"The {noun} differs from the twin's{where}, by {size} times the expected rounding."
    index, is_output = tuple(map(int, worst[: len(slot.shape)])), kind in ("wrong-value", "wrong-tangent")
    message += " That is at a nearby input, and not at the given one." * (refuted.claim == NEARBY)
    message, symptom = (finding.message, "noise") if refuted.claim == LONG_SUMS else (message, mismatch.symptom)
    return Finding(
        kind=kind,
        message=message,
        argument=None if is_output else slot.path.removeprefix("gradient of " * (kind != "wrong-second-order")),
        index=None if is_output else index,
        output=entry(slot.path.removeprefix("tangent of "), index) if is_output else None,
        observed=float(observed[worst]),
        expected=float(expected[worst]),
        bound=float(np.sqrt(variance[worst]) * mismatch.scale),
        observed_by=f"{about}" + " mode" * (not about.inner)
        if isinstance(about, Derivative)
        else "function"
        if is_output
        else "reverse mode",
        expected_by=finding.expected_by,
        advice=finding.advice if kind == "wrong-value" and finding.advice else ADVICE[symptom],
        region=words,
        multiple=None if mismatch.symptom == "nonfinite" else multiple,
        shape=slot.shape,
        error_map=error_map(shown),
    )
