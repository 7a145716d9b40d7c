"""What says, for each array, whether a function's derivative at one point is right."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradconform.core.binding.door import answer, known
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.vector import Vector
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics.compare import Compared
from gradconform.core.numerics.difference import exceeding
from gradconform.core.numerics.limits import FLOAT64, FLOOR_FLOAT64, Tolerance
from gradconform.core.numerics.line import Base
from gradconform.core.numerics.moves import balanced_cotangent, hessian_direction, level_move
from gradconform.core.numerics.search import Doubt, Fault, Resolved
from gradconform.core.protocols.backend import Backend
from gradconform.core.references.float64 import Widened

FLOOR_GAIN = 30  # Each differentiation magnifies the error of a solver or of a float32 constant by up to this.

Push = Callable[[Vector], Vector]  # gives the tangent on trial for a direction
Outcome = Resolved | Doubt | Fault | Compared
Outcomes = dict[int, Outcome]  # by the position of the input array


@dataclass(frozen=True, kw_only=True)
class Reference(ABC):
    subject: Subject  # as the caller's own types compute it
    wide: Widened | None  # gives the derivative in float64
    truth: Subject  # gives the values that are differenced: one of those two, or what that stands for
    point: Vector
    value: Vector  # of `truth`
    is_value_rough: bool = False  # It is the subject's instead, which will do for a central difference.
    cotangent: Vector
    gradient: Vector | None = None  # of `subject`, if it is known already
    pulls: Callable[[], Callable[[Vector], Vector]] | None = None  # a cheap way to pull more cotangents back
    hints: Sequence[Callable[[], Vector]] = ()  # directions in which there may be a fault that random ones miss
    other_cotangent: Vector | None = None  # one that shows outputs which the first leaves faint
    accuracy: float
    rng: np.random.Generator
    all_modes: bool = False  # whether forward mode gets as much care as reverse mode
    has_budget: bool = False  # whether the calls may run out
    thorough: bool = True  # false for a check that is not required
    fields: dict[str, Any] = field(default_factory=dict)  # more of its `Base`

    _outcomes: dict[Mode, Outcomes] = field(default_factory=dict, init=False)
    pulled: dict[Vector, Vector] = field(default_factory=dict, init=False)  # the subject's gradient for that one

    def examine(self, mode: Mode, push: Push | None = None) -> Outcomes:
        """The outcome for each array that was reached. Raises a Refusal if the derivative on trial does."""
        self._outcomes[mode] = self._examine(mode, push)
        return self._outcomes[mode]

    def resolved(self, mode: Mode) -> list[Resolved]:
        """What `examine` has found. An array that it has not confirmed has an infinite resolution."""
        outcomes = map(self._outcomes.get(mode, {}).get, self.arrays)
        return [outcome if isinstance(outcome, Resolved) else Resolved(np.inf, False, np.inf) for outcome in outcomes]

    @abstractmethod
    def _examine(self, mode: Mode, push: Push | None) -> Outcomes: ...

    @abstractmethod
    def faults(self, usual: Sequence[float]) -> Outcomes:
        """Those that a few calls find in reverse mode. `usual` are the resolutions at an input that is confirmed."""

    @property
    def arrays(self) -> range:
        return range(len(self.subject.inputs.slots))

    @cached_property
    def base(self) -> Base:
        """The caller's derivative, against the finest differences that there are."""
        truth, value = self.truth, self.value
        with suppress(Refusal):  # The backend may have a faster route to the same values.
            if not self.is_value_rough and (flat := truth.quicker(self.point)) is not truth.flat:
                again = (quick := replace(truth, flat=flat)).value(self.point)
                truth, value = (truth, value) if exceeding(again, value, FLOOR_FLOAT64, 0.0) else (quick, again)
        tolerances = self.tolerances(None if self.wide else self.subject.epsilon)
        numbers: dict[str, Any] = {"point": self.point, "value": value, "tolerances": tolerances}
        return Base(function=self.subject, truth=truth, rng=self.rng, **numbers, **self.fields)

    @cached_property
    def wide_base(self) -> Base:
        """The same for the derivative in float64."""
        return replace(self.base, function=self.wide or self.subject, tolerances=self.tolerances(FLOAT64))

    def tolerances(self, computed_in: float | None) -> tuple[Tolerance, ...]:
        plain = [Tolerance.of(slot.epsilon, self.accuracy, computed_in) for slot in self.subject.inputs.slots]
        gained = (replace(one, floor=min(FLOOR_GAIN * one.floor, one.required_resolution)) for one in plain)
        return tuple(gained if self.subject.seeds else plain)

    @cached_property
    def own_gradient(self) -> Vector | Refusal:
        def pull_both() -> Vector:
            forward = self.subject.forward_at(self.point)
            gradient = forward.pull(self.cotangent)
            with suppress(Refusal):  # A pullback need not be fit for a second use.
                if self.other_cotangent:
                    self.pulled[self.other_cotangent] = forward.pull(self.other_cotangent)
            return gradient

        return self.gradient or answer(pull_both)

    @cached_property
    def wide_gradient(self) -> Vector | Refusal:
        return answer(self.wide.gradient, self.point, self.cotangent) if self.wide else Refusal("there is none")

    @property
    def at_hand(self) -> Vector | None:
        """The gradient in float64, if it takes no call."""
        return gradient if isinstance(gradient := vars(self).get("wide_gradient"), Vector) else None

    def of_derivative(self, backend: Backend, inner: Mode, rng: np.random.Generator, **fields: Any) -> "Reference":
        """That for the backend's first derivative, whose last input is its cotangent or its tangent."""
        seed = self.cotangent if inner == "reverse" else self.subject.inputs.rounded(level_move(self.point, rng))
        subject, point, wide = self.subject.on(backend).derivative(inner), self.point.joined(seed), None
        is_known = inner == "reverse" and backend is self.subject.backend
        value = subject.outputs.own(known(self.own_gradient)) if is_known else subject.value(point)
        if not value.has_finite:
            raise Refusal(f"the first derivative in {inner} mode is not finite")
        cotangent = balanced_cotangent(subject.outputs, value, rng)
        with suppress(Refusal):
            wide = self.wide and self.wide.on(backend).derivative(inner)
        exact = self.at_hand if is_known and wide else None
        numbers: dict[str, Any] = {"point": point, "cotangent": cotangent, "gradient": None}
        if inner == "reverse":
            numbers["other_cotangent"] = subject.outputs.rounded(hessian_direction(self.point, value, rng))
        numbers |= {"value": exact} if exact else {"value": value, "is_value_rough": bool(wide)}
        functions: dict[str, Any] = {"subject": subject, "wide": wide, "truth": wide or subject, "fields": fields}
        return replace(self, rng=rng, pulls=None, hints=(), thorough=False, **functions, **numbers)

    @cached_property
    def exact(self) -> "Reference":
        """The same with the value of `truth`. A derivative may turn out to have no float64 form."""
        if not self.is_value_rough:
            return self
        value = answer(self.truth.value, self.point)
        if isinstance(value, Refusal) and self.subject.seeds:
            return replace(self, wide=None, truth=self.subject, is_value_rough=False)
        return replace(self, value=known(value), is_value_rough=False)

    def forget(self) -> None:
        """Free the gradient in float64, which can be taken again."""
        vars(self).pop("wide_gradient", None)
