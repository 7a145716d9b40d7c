"""The answers that the user gives in `reference=`, as vectors."""

import math
from numbers import Number
from typing import Any

import numpy as np

from gradconform.core.binding.arguments import OUTPUT
from gradconform.core.binding.function import Binding
from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.tree import leaves_of
from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.protocols.backend import as_numpy


class Given:
    """Each method returns None if that answer is not given, and raises UsageError if it is malformed."""

    def __init__(self, reference: Any, binding: Binding, subject: Subject) -> None:
        self._reference, self._binding, self._subject = reference, binding, subject

    def value(self) -> Vector | None:
        given = self._numbers("value", self._subject.outputs)
        return None if given is None else self._subject.outputs.widened().vector(given)

    def gradient(self) -> Numbers | None:
        given = self._numbers("gradient", self._arguments)
        return None if given is None else self._padded(given)

    def cotangent(self) -> Vector:
        """What the gradient is the pullback of."""
        outputs = self._subject.outputs
        given = self._numbers("cotangent", outputs)
        return outputs.pack([np.ones(slot.shape) for slot in outputs.slots]) if given is None else outputs.vector(given)

    def jacobian(self) -> Numbers | None:
        if (given := self._field("jacobian")) is None:
            return None
        jacobian, shape = np.asarray(given, float), (self._subject.outputs.size, self._arguments.size)
        if jacobian.size != math.prod(shape):
            raise UsageError(f"the reference Jacobian must have shape {shape}, not {jacobian.shape}")
        return self._padded(jacobian.reshape(shape))

    @property
    def _arguments(self) -> Space:
        inputs = self._subject.inputs
        return inputs.take(i for i in range(len(inputs.slots)) if i not in self._binding.wrapped)

    def _padded(self, given: Numbers) -> Numbers:
        """With NaN for the arrays of a model that the function uses, which are no arguments."""
        slots = self._subject.inputs.slots
        is_given = np.repeat([i not in self._binding.wrapped for i in range(len(slots))], [one.size for one in slots])
        padded = np.full((*given.shape[:-1], len(is_given)), np.nan)
        padded[..., is_given] = given
        return padded

    def _field(self, name: str) -> Any:
        given = getattr(self._reference, name, None)
        if not callable(given):
            return given
        try:
            return self._binding.call_with_numpy(given, self._binding.point)
        except Refusal as refusal:
            raise UsageError(f"the reference {name} raised {summarise(refusal)}") from refusal

    def _numbers(self, name: str, space: Space) -> Numbers | None:
        if (given := self._field(name)) is None:
            return None
        backend = space.backend
        leaves = leaves_of(given, OUTPUT, backend, lambda v: isinstance(v, Number | np.ndarray) or backend.owns(v))
        by_path = {leaf.path: leaf for leaf in leaves}
        if all(slot.path in by_path for slot in space.slots):  # whatever the order of keys, and without ignored outputs
            leaves = [by_path[slot.path] for slot in space.slots]
        arrays = [as_numpy(backend, leaf.value) for leaf in leaves]
        numbers = np.concatenate([np.zeros(0), *map(np.ravel, arrays)])
        counts = [math.prod(slot.shape) for slot in space.slots]
        if len(numbers) != sum(counts):
            shapes = ", ".join(f"{slot.path} {slot.shape}" for slot in space.slots)
            raise UsageError(f"the reference {name} has {len(numbers)} numbers, and needs {sum(counts)}: {shapes}")
        parts = np.split(numbers, np.cumsum(counts)[:-1])
        pairs = zip(parts, space.slots, strict=True)
        real = [part.astype(complex).view(float) if slot.is_complex else part.real for part, slot in pairs]
        return np.concatenate(real, dtype=float)
