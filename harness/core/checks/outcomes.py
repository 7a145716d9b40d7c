"""Turning the outcome for each array into evidence. A diagnosis puts a finding into better words afterwards."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradconform.core.binding.subject import Subject
from gradconform.core.contract.evidence import Claim, Confirmed, Derivative, Evidence, Refuted, Unresolved
from gradconform.core.contract.results import Finding, Kind
from gradconform.core.numerics.compare import Compared
from gradconform.core.numerics.search import Doubt, Fault, Resolved
from gradconform.core.references.reference import Outcomes


def evidence_of(
    about: Derivative, subject: Subject, outcomes: Outcomes, kind: Kind, message: str, **fields: Any
) -> Iterator[Evidence]:
    for array, outcome in outcomes.items():
        claim = Claim(about, subject.inputs.slots[array].path)
        if isinstance(outcome, Resolved):
            yield Confirmed(claim, outcome.resolution, outcome.is_zero)
        elif isinstance(outcome, Doubt):
            yield Unresolved(claim, _explain(outcome, about, claim.array), outcome.resolution)
        else:
            yield refuted(claim, claim.array, outcome, kind, message, **fields)


def refuted(claim: Claim, path: str, cause: Fault | Compared, kind: Kind, message: str, **fields: Any) -> Refuted:
    """A wrong gradient that is zero or not finite has a kind of its own."""
    if isinstance(cause, Fault):
        observed, estimate, by = cause.observed, cause.look.estimate, "finite differences"
        numbers: dict[str, Any] = {"bound": float(estimate.bound), "expected": float(estimate.slope)}
        fields = {"observed_by": cause.look.mode.name, **numbers, **fields}
    else:
        observed, fields, by = cause.worst.observed, {"expected": cause.worst.expected, **fields}, "twin in float64"
    if kind == "wrong-gradient" and not (observed and np.isfinite(observed)):
        kind = "nonfinite-gradient" if observed else "zeroed-gradient"
    fields = {"argument": path, "observed": observed, "expected_by": by, **fields}
    return Refuted(claim, Finding(kind=kind, message=message, **fields), cause)


def _explain(doubt: Doubt, derivative: Derivative, path: str) -> str:
    if isinstance(doubt.reason, str):
        return doubt.reason
    subject, (words, advice) = "The first derivative" if derivative.inner else "The function", doubt.reason.value
    reached = f" The resolution there is only {doubt.resolution:.1e}." if doubt.resolution else ""
    return f"{subject} {words} at {doubt.entry or path}.{reached} {advice}"
