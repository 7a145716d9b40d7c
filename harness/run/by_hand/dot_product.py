"""The dot-product test: an adjoint is the transpose of its tangent model. It takes one call, and no differences."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradconform.backends.by_hand import Linear, offered
from gradconform.core.binding.door import CallCounter, guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import bind
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import OutOfBudget, Refusal
from gradconform.core.contract.evidence import Claim, Confirmed, Refuted, Unresolved, amended
from gradconform.core.contract.results import Finding, Kind, Result
from gradconform.core.engine import trial_context
from gradconform.core.numerics.limits import MOST_ALONE, WIDE_SAFETY, Tolerance
from gradconform.core.numerics.moves import balanced_cotangent, level_move
from gradconform.core.protocols.backend import Backend

CLAIM = Claim("dot product")
MISMATCH = "The dot-product test fails: vjp= and jvp= give {adjoint:.8g} and {tangent:.8g} for one slope."
ADVICE = "Differences have not shown which is wrong. If they agree only to a tolerance, state it with accuracy=."


class Products(NamedTuple):
    """One random slope, both ways."""

    path: str
    adjoint: float
    tangent: float
    share: float  # their difference beyond any noise, over the size of their terms
    tolerance: Tolerance


def measured(case: Case, backend: Backend, seed: int, counter: CallCounter) -> Products | None:
    """Those that differ most. If they cannot be taken, the usual check will say why."""
    with suppress(Refusal, OutOfBudget), trial_context(case, backend) as cleanup:
        binding, rng = bind(case, backend, seed, cleanup, counter), np.random.default_rng(seed)
        with offered() as current:
            subject, value = binding.function(binding.point)
        assert current.derivative is not None
        cotangent, move = balanced_cotangent(subject.outputs, value, rng), level_move(binding.point, rng)
        groups = [range(len(move.slots))[i::MOST_ALONE] for i in range(len(move.slots))[:MOST_ALONE]]
        moves = (binding.inputs.rounded(move.only(group)) for group in groups)
        tolerance = Tolerance.of(subject.epsilon, case.options.accuracy)
        found = _products(guarded(current.derivative), binding, subject.outputs, cotangent, list(moves), tolerance)
        return max(found, key=lambda one: one.share) if all(np.isfinite(one.share) for one in found) else None
    return None


def with_products(result: Result, products: Products | None) -> Result:
    """Differences say which of the two is wrong. Where they cannot, a mismatch is a fault all the same."""
    if products is None or result.status in ("error", "unsupported"):
        return result
    if products.share <= max(products.tolerance.floor, products.tolerance.accuracy):
        return amended(result, [Confirmed(CLAIM)])
    words = MISMATCH.format(**products._asdict())
    if result.findings:
        first, *others = result.findings
        return replace(result, findings=(replace(first, message=f"{first.message}\n{words}"), *others))
    if products.share <= products.tolerance.required_resolution or {"reverse", "forward"} <= set(result.checked):
        return amended(result, [Unresolved(CLAIM, f"the two products agree only to {products.share:.0e}")])
    kind: Kind = "wrong-tangent" if result.status == "pass" else "wrong-gradient"
    numbers = {"observed": products.adjoint, "observed_by": "vjp=", "expected": products.tangent, "expected_by": "jvp="}
    finding = Finding(kind=kind, message=words, argument=products.path, advice=ADVICE, **numbers)  # type: ignore[arg-type]
    return amended(result, [Refuted(CLAIM, finding)])


def _products(
    linear: Linear, binding: Binding, outputs: Space, cotangent: Vector, moves: list[Vector], tolerance: Tolerance
) -> list[Products]:
    def product(how: object, space: Space, vector: Vector) -> Vector:
        binding.replay.before_call()
        return space.pack(guarded(how, list(map(vector.host, range(len(vector.slots))))))  # type: ignore[arg-type]

    gradient, again = (product(linear.pull, binding.inputs, cotangent) for _ in range(2))
    found, everything = [], np.hypot.reduce(sum(moves[1:], moves[0]).terms(gradient)[1])
    for move in moves:
        adjoint, tangent = move.terms(gradient), cotangent.terms(product(linear.push, outputs, move))
        noise = WIDE_SAFETY * np.hypot.reduce(move.terms(again - gradient)[1]) + tolerance.floor * everything
        size = max(np.hypot.reduce(adjoint[1]), np.hypot.reduce(tangent[1])) or 1.0
        slopes, path = (float(adjoint[0].sum()), float(tangent[0].sum())), move.slots[int(move.extent.argmax())].path
        found.append(Products(path, *slopes, float(max(abs(slopes[0] - slopes[1]) - noise, 0.0) / size), tolerance))
    return found
