"""Finding the float64 form of a function that can stand as the truth for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.contract.options import Options
from gradconform.core.numerics.limits import FLOAT64
from gradconform.core.numerics.line import natural_sizes
from gradconform.core.protocols.backend import Backend, Widening
from gradconform.core.protocols.vectors import Vector, equal
from gradconform.core.references.hidden_precision import hidden_epsilon
from gradconform.core.references.rounding import Rounding, measure_rounding
from gradconform.core.references.widened import Widened

OTHER_VALUES = "the function gives other values in float64"


class WideForm(NamedTuple):
    """What the caller's function is compared with."""

    function: Widened  # gives the derivatives
    truth: Widened  # gives the values that are differenced: the same, or what it stands for
    point: Vector
    value: Vector  # of `truth` at that point

    def value_at(self, point: Vector) -> Vector:
        return self.value if point is self.point else self.truth.value(point)

    def standing_for(self, binding: Binding, instead: object, narrow: Subject, point: Vector) -> "WideForm":
        """With the values of another function, which is `narrow` in the caller's types."""
        truth = widened(binding, narrow, self.function.widening, instead, point)
        return WideForm(self.function, truth, point, truth.value(point))

    def derivative(self, backend: Backend, mode: Mode, point: Vector) -> "WideForm | None":
        """The float64 form of the first derivative, if that runs at this point."""
        try:
            derivative = self.function.on(backend).derivative(mode)
            return WideForm(derivative, derivative, point, derivative.value(point))
        except Refusal:
            return None


def find_wide_form(
    binding: Binding,
    eager: Subject,
    subject: Subject,
    value: Vector,
    stand_in: tuple[object, Subject] | None,
    options: Options,
    rng: np.random.Generator,
    failures: list[Refusal],
) -> WideForm | str | None:
    """The first float64 form of `eager` that gives the subject's value, or else why there is none.

    A float64 function whose values do not change under widening needs none, and gets None. Each way that does
    not work is added to `failures`.
    """
    point, is_narrow = binding.point, eager.inputs.epsilon > FLOAT64
    try:
        widenings = guarded(eager.backend.widenings)
    except Refusal as refusal:
        widenings = ()
        failures.append(refusal)
    for widening in (*widenings, *[None] * is_narrow):
        try:
            function = widened(binding, eager, widening)
            wide_value = function.value(point)
            values = value, wide_value
            if not is_narrow and not _is_changed_by_widening(eager, function, point, values):
                return None
            if not _gives_same_value(subject, function, point, values, options.accuracy, rng):
                function = _with_hidden_precision(subject, function, point, values, rng)
                if not _gives_same_value(subject, function, point, values, options.accuracy, rng):
                    raise Refusal(OTHER_VALUES)
            form = WideForm(function, function, point, wide_value)
            return form.standing_for(binding, *stand_in, point) if stand_in else form
        except Refusal as refusal:
            failures.append(refusal)
    return summarise(failures[0]) if is_narrow else None


def widened(
    binding: Binding,
    narrow: Subject | None,
    widening: Widening | None,
    instead: object = None,
    at: Vector | None = None,
) -> Widened:
    """With no widening, only the arguments are widened."""
    point = binding.point if at is None else at
    if widening and narrow:
        return Widened.of(narrow, widening, point)
    with binding.backend.float64():
        wide = binding.function(point, wide=True, instead=instead)[0]
        if guarded(wide.backend.dtype, wide.inputs.unpack(point)[0]) != wide.inputs.slots[0].dtype:
            raise Refusal("the backend gives no float64 arrays")
    return Widened.of(wide, None, point)


def _is_changed_by_widening(eager: Subject, wide: Widened, point: Vector, values: tuple[Vector, Vector]) -> bool:
    """A narrow constant is promoted exactly, and changes no bit. A round input may survive a cast, so it is nudged."""
    if wide.replaced_epsilon == FLOAT64:
        return False
    if not equal(*values):
        return True
    nudged = point + np.sqrt(FLOAT64) * natural_sizes(eager.inputs, point)  # by less than float32 can hold
    return not equal(eager.value_or_nan(nudged), wide.value_or_nan(nudged))


def _with_hidden_precision(
    subject: Subject, wide: Widened, point: Vector, values: tuple[Vector, Vector], rng: np.random.Generator
) -> Widened:
    """TF32 hardware may cut its operands short, which biases a result by far more than float32's rounding."""

    def error_at(other: Vector) -> Vector:
        return subject.value_or_nan(other) - wide.value_or_nan(other)

    epsilon = hidden_epsilon(error_at, subject.inputs, subject.outputs, point, values, rng)
    if epsilon <= wide.replaced_epsilon:
        raise Refusal(OTHER_VALUES)
    return replace(wide, hidden_epsilon=epsilon, _derivatives={})


def _gives_same_value(
    subject: Subject,
    wide: Widened,
    point: Vector,
    values: tuple[Vector, Vector],
    accuracy: float,
    rng: np.random.Generator,
) -> bool:
    """Whether the two agree to within the caller's rounding. If not, float64 has taken another path."""
    if not equal(np.isfinite(values[0]), np.isfinite(values[1])):
        return False

    def is_close(rounding: Rounding, array: int) -> bool:
        # A value that cancels to zero keeps the rounding of what went into it, which is unknown. 1 stands in for it.
        return rounding.is_plausible(array, rounding.epsilon)

    rounding = measure_rounding(subject, wide, point, values, accuracy, rng, is_close)
    return all(is_close(rounding, array) for array in range(len(subject.outputs.slots)))
