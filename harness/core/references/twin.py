"""A plain implementation of the same function, run in float64, as the reference."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradconform.core.binding.door import guarded, known
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.twin_model import Ported
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics.compare import Compared, compare
from gradconform.core.numerics.difference import differ
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT32, FLOAT64
from gradconform.core.numerics.moves import relative_move
from gradconform.core.numerics.search import Doubt, Fault, Resolved
from gradconform.core.protocols.backend import Backend
from gradconform.core.references.differences import Differences
from gradconform.core.references.float64 import Widened, pair_of, widened
from gradconform.core.references.reference import Outcome, Outcomes, Push, Reference

DOUBTS = {
    "overflow": "is not finite in the caller's types, and nor is the twin's",
    "spike": "differs from the twin's at this very input and not at those around it, as at a kink",
    "": "is too sensitive to rounding to be compared with the twin's",
}
SIDE_BY_SIDE = " The {} is {:.8g}, and the twin's is {:.8g}."
UNKNOWN = "The twin's gradient of {} is not finite. Check at a point where it is."
AT_FAULT = (
    "The twin is at fault: along a random move of {} its own gradient gives {:.8g}, where finite differences of its "
    "values give {:.8g}. Correct the twin, or if its gradient is replaced on purpose, give the function that it stands "
    "for as surrogate=."
)

Forms = tuple[Subject | None, Widened, Vector]  # in the caller's types if it runs in them, in float64, and that value


class OtherShape(UsageError):
    """An output of the twin has another shape than the function's."""


class TwinAtFault(Refusal):
    """Differences contradict the twin's own gradient."""


@dataclass(frozen=True, kw_only=True)
class Twin(Reference):
    wide: Widened
    narrow: Subject | None  # the twin in the caller's types, if it runs in them
    epsilon: Callable[[], float]  # of the narrowest type in the function, which may take calls to find out
    summed_by_rules: Collection[int]  # the arrays that get no allowance for a long sum
    is_vetted: bool = True  # whether differences can speak for the twin here

    def values(self, own: Vector) -> dict[int, Compared]:
        """For each output."""
        value = self.value if self.truth is self.wide else self.wide.value(self.point)
        return self._compare(self.subject, self.wide, self.narrow, self.point, (own, value))

    def _examine(self, mode: Mode, push: Push | None) -> Outcomes:
        if mode == "forward":
            seed = self.subject.inputs.rounded(relative_move(self.point, self.rng))
            observed = push(seed) if push else self.subject.tangent(self.point, seed)
            results = observed, self.wide.tangent(self.point, seed)
        elif isinstance(expected := self.wide_gradient, Refusal):
            raise Refusal(f"The twin's own gradient cannot be taken: it raised {summarise(expected)}")
        else:
            seed, results = self.cotangent, (known(self.own_gradient), expected)
        functions = (one and one.derivative(mode) for one in (self.subject, self.wide, self.narrow))
        found = self._compare(*functions, self.point.joined(seed), results)  # type: ignore[call-arg,arg-type]
        if mode == "forward":
            worst = max(found.values(), key=lambda one: (one.persists, one.resolution))
            return {0: worst} if worst.persists else dict.fromkeys(self.arrays, self._outcome(worst, "the tangent"))
        is_blamed = any(one.persists for one in found.values())
        if self.is_vetted and not self.subject.seeds and (self.thorough or is_blamed):
            self._vet(results[1], is_blamed=is_blamed)
        outcomes = {i: self._outcome(one, f"The gradient of {self.point.slots[i].path}") for i, one in found.items()}
        for i in (i for i in found if not (found[i].persists or results[1].is_finite)):
            if not results[1].take([i]).is_finite_like(self.point.take([i])):
                outcomes[i] = Doubt(UNKNOWN.format(self.point.slots[i].path))
        return outcomes

    def faults(self, usual: Sequence[float]) -> Outcomes:
        try:
            return self.examine("reverse")
        except TwinAtFault:
            return {}

    def of_derivative(self, backend: Backend, inner: Mode, rng: np.random.Generator, **fields: Any) -> Reference:
        narrow = self.narrow and self.narrow.on(backend).derivative(inner)
        derivative: Any = super().of_derivative(backend, inner, rng)
        if derivative.wide is None:
            raise Refusal("the twin has no such derivative in float64")
        cotangent = relative_move(self.point, rng) if inner == "reverse" else derivative.cotangent
        return replace(derivative, narrow=narrow, cotangent=derivative.subject.outputs.rounded(cotangent))

    def _vet(self, gradient: Vector, *, is_blamed: bool) -> None:
        fields: dict[str, Any] = {"subject": self.wide, "wide": None, "truth": self.truth, "gradient": gradient}
        fields |= {"point": self.point, "value": self.exact.value, "cotangent": self.cotangent, "rng": self.rng}
        for array, fault in Differences(accuracy=0.0, thorough=is_blamed, **fields).examine("reverse").items():
            if isinstance(fault, Fault):
                numbers = fault.observed + 0.0, fault.look.estimate.slope
                raise TwinAtFault(AT_FAULT.format(self.point.slots[array].path, *numbers))

    def _outcome(self, found: Compared, subject: str) -> Outcome:
        if found.persists:
            return found
        if found.symptom or found.resolution > max(COARSEST_RESOLUTION, 2 * self.accuracy):
            resolution = None if found.symptom else found.resolution
            both = SIDE_BY_SIDE.format(*found.worst) if found.symptom == "spike" else ""
            return Doubt(f"{subject} {DOUBTS[found.symptom]}.{both} Check at another input.", None, resolution)
        return Resolved(found.resolution)

    def _compare(
        self, kernel: Subject, wide: Widened, narrow: Subject | None, point: Vector, results: tuple[Vector, Vector]
    ) -> dict[int, Compared]:
        # torch's own layer norm, for one, adds the gradient of its weight row by row in 16 bits.
        terms = terms_in_sums(kernel) if kernel.seeds else np.ones(len(kernel.outputs.slots))
        if kernel.seeds and kernel.outputs.size == self.subject.inputs.size and (terms > 1).any():
            terms[[i for i in self.summed_by_rules if i < len(terms)]] = 1
        epsilon = max(kernel.epsilon, wide.replaced_epsilon if kernel.epsilon > FLOAT64 else 0.0)
        fields = {"is_strict": True, "twin": narrow and narrow.value_or_nan, "terms": terms, "epsilon": epsilon}
        fields["needs_resolution"] = self.thorough
        found = compare(pair := pair_of(kernel, wide, point, results, accuracy=self.accuracy, rng=self.rng, **fields))
        is_open = any(one.symptom for one in found.values()) and kernel.epsilon > FLOAT64
        return compare(replace(pair, epsilon=inside)) if is_open and (inside := self.epsilon()) > epsilon else found


def terms_in_sums(derivative: Subject) -> Any:
    """About how many terms make up each entry of each of a derivative's arrays."""
    largest = max(slot.size for slot in derivative.inputs.slots)
    return np.array([max(largest // max(slot.size, 1), 1) for slot in derivative.outputs.slots], float)


def twin_forms(binding: Binding, outputs: Space | None, twin: object, function: object, name: str) -> Forms:
    """Those of the twin, or of the `function` that it stands for."""
    find = twin.in_both_precisions if isinstance(twin, Ported) else in_both_precisions
    return find(binding, outputs, function, name)


def in_both_precisions(binding: Binding, outputs: Space | None, function: object, name: str) -> Forms:
    """Raises UsageError if the twin or the surrogate does not fit the function, or has no float64 form."""
    narrow, problem = None, ""
    try:
        narrow = binding.function(binding.point, instead=function)[0]
    except Refusal as refusal:
        problem = f"the {name} raised {summarise(refusal)}"
    for widening in (*(guarded(binding.backend.widenings) if narrow else ()), None):
        try:
            wide = widened(binding, narrow, widening, function, binding.point)
            value = wide.value(binding.point)
        except Refusal as refusal:
            problem = problem or f"the {name} must run in float64, where it raised {summarise(refusal)}"
        else:
            _require_same_outputs(outputs or wide.outputs, wide.outputs, name)
            is_rounded = narrow and widening and binding.backend.traces and narrow.inputs.epsilon > FLOAT32
            return narrow, *((is_rounded and _traced_wider(binding, function, value)) or (wide, value))
    raise UsageError(problem)


def _traced_wider(binding: Binding, function: object, value: Vector) -> tuple[Widened, Vector] | None:
    """A trace in 16 bits rounds the constants of derivative rules. One in wider types may draw other numbers."""
    with suppress(Refusal):
        source = binding.function(binding.point, wide=True, instead=function)[0]
        wide = Widened.of(source, guarded(binding.backend.widenings)[0], binding.point)
        return None if differ(other := wide.value(binding.point), value, COARSEST_RESOLUTION) else (wide, other)
    return None


def _require_same_outputs(expected: Space, given: Space, name: str) -> None:
    if len(given.slots) != len(expected.slots):
        counts = [", ".join(slot.path for slot in space.slots) for space in (given, expected)]
        raise UsageError(
            f"the {name} returns {counts[0]}, but the function returns {counts[1]}. "
            "Leave out an output that only the function has with ignore=."
        )
    for own, other in zip(expected.slots, given.slots, strict=True):
        if own.shape != other.shape:
            raise OtherShape(f"the {name}'s {other.path} has shape {other.shape}, but the function's has {own.shape}")
        if own.is_complex != other.is_complex:
            raise UsageError(f"the {name}'s {other.path} is {other.dtype}, but the function's is {own.dtype}")
