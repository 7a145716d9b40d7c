"""The twin in the caller's types and in float64, and whether differences bear out its own gradient."""

from dataclasses import dataclass

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import Mode
from gradconform.core.numerics.fault_search import Fault
from gradconform.core.numerics.limits import FLOAT64, REQUIRED_RESOLUTION
from gradconform.core.numerics.line import natural_sizes, project
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.vectors import Vector, finite, norm, random_weights
from gradconform.core.references.examination import Examination
from gradconform.core.references.wide_form import widened
from gradconform.core.references.widened import Widened

STEP = FLOAT64 ** (2 / 5)  # Between the best step for a smooth function, and one too short to cross a kink.
AGREEMENT = REQUIRED_RESOLUTION / 100  # A random projection hides an error of the required size once in a hundred.


@dataclass(frozen=True)
class Forms:
    """One function three times over: as it is on trial, and as its twin computes it in two precisions."""

    kernel: Subject
    narrow: Subject | None  # None if the twin does not run in the caller's types
    wide: Widened
    seed_size: int = 0  # of the cotangent or tangent at the end of the inputs, in which all three are linear

    def derivative(self, mode: Mode, backend: Backend | None = None) -> "Forms":
        backend = backend or self.kernel.backend
        narrow = self.narrow and self.narrow.on(backend).derivative(mode)
        kernel = self.kernel.on(backend).derivative(mode)
        seed_size = kernel.inputs.size - self.kernel.inputs.size
        return Forms(kernel, narrow, self.wide.on(backend).derivative(mode), seed_size)


@dataclass(frozen=True)
class Twin:
    forms: Forms
    value: Vector  # in float64, at the trial's point
    truth: Widened  # whose slopes the twin's derivative should be: itself in float64, or the surrogate

    @classmethod
    def bind(cls, binding: Binding, kernel: Subject, twin: object, stand_in: object) -> "Twin":
        """Raises UsageError if the twin does not fit the function, or has no float64 form."""
        narrow, wide, value = _in_both_precisions(binding, kernel.outputs, twin, "twin")
        truth = wide
        if stand_in is not None:
            truth = _in_both_precisions(binding, kernel.outputs, stand_in, "surrogate")[1]
        return cls(Forms(kernel, narrow, wide), value, truth)

    def seems_right(self, point: Vector, cotangent: Vector, gradient: Vector, rng: np.random.Generator) -> bool:
        """Whether one central difference, in which every array counts alike, agrees with the twin's gradient."""
        inputs = self.truth.inputs
        direction = random_weights(rng, inputs.size) * natural_sizes(inputs, point)
        norms = np.array([norm(finite(gradient[span]) * direction[span]) for span in inputs.spans])
        if not norms.any():
            return False
        # An array whose gradient is zero, or next to it, is moved furthest, so that a lost gradient shows.
        levels = np.maximum(norms, REQUIRED_RESOLUTION * norms.max())
        for span, level in zip(inputs.spans, levels, strict=True):
            direction[span] *= levels.min() / level
        above, below = (self.truth.value_or_nan(point + step * direction) for step in (STEP, -STEP))
        slope = project(cotangent[None], above - below)[0] / (2 * STEP)
        return bool(abs(slope - project(direction[None], gradient)[0]) <= AGREEMENT * levels.min())

    def fault(self, point: Vector, cotangent: Vector, gradient: Vector, rng: np.random.Generator) -> Fault | None:
        """What a full examination by differences finds wrong with the twin's gradient."""
        examination = Examination(
            subject=self.forms.wide,
            truth=self.truth,
            wide=None,
            point=point,
            value=self.truth.value(point),
            cotangent=cotangent,
            gradient=gradient,
            accuracy=0.0,
            rng=rng,
        )
        outcomes = examination.examine("reverse").values()
        return next((outcome for outcome in outcomes if isinstance(outcome, Fault)), None)


def _in_both_precisions(
    binding: Binding, outputs: Space, function: object, name: str
) -> tuple[Subject | None, Widened, Vector]:
    narrow, problem = None, ""
    try:
        narrow = binding.function(binding.point, instead=function)[0]
    except Refusal as refusal:
        problem = f"the {name} raised {summarise(refusal)}"
    for widening in (*(guarded(binding.backend.widenings) if narrow else ()), None):
        try:
            wide = widened(binding, narrow, widening, function)
            value = wide.value(binding.point)
        except Refusal as refusal:
            problem = problem or f"the {name} must run in float64, where it raised {summarise(refusal)}"
        else:
            _require_same_outputs(outputs, wide.outputs, name)
            return narrow, wide, value
    raise UsageError(problem)


def _require_same_outputs(expected: Space, given: Space, name: str) -> None:
    if len(given.slots) != len(expected.slots):
        counts = [", ".join(slot.path for slot in space.slots) for space in (given, expected)]
        raise UsageError(
            f"the {name} returns {counts[0]}, but the function returns {counts[1]}. "
            "Leave out an output that only the function has with ignore=."
        )
    for own, other in zip(expected.slots, given.slots, strict=True):
        if own.shape != other.shape:
            raise UsageError(f"the {name}'s {other.path} has shape {other.shape}, but the function's has {own.shape}")
        if own.is_complex != other.is_complex:
            raise UsageError(f"the {name}'s {other.path} is {other.dtype}, but the function's is {own.dtype}")
