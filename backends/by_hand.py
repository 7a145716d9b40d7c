"""The backend `numpy`, whose derivatives are functions that the user has written, for any framework's arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradconform.backends import numpy_arrays
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import BY_HAND
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Memory, Snapshot, Widening, as_numpy

Product = Callable[[Sequence[NDArray[Any]]], Sequence[NDArray[Any]]]  # with one NumPy array for each nested one
# What a framework says about its containers, its precision and its random numbers holds beside NumPy's arrays too.
SHARED = ("expand", "expand_output", "plain_path", "is_model", "float64", "session", "seed", "random_state")


class Linear(NamedTuple):
    """The derivative at one input."""

    pull: Product
    push: Product


@dataclass
class Offer:
    """What the function under test leaves behind within a pass of the backend."""

    derivative: Callable[[], Linear] | None = None
    symmetric: list[Array] = field(default_factory=list)  # the inputs of which it was given the symmetric part


_current: ContextVar[Offer | None] = ContextVar("current", default=None)


def offer(derivative: Callable[[], Linear]) -> None:
    """It is called only when a product is needed, as an optimiser may ask for it after other calls."""
    if current := _current.get():
        current.derivative = cache(derivative)


@contextmanager
def offered() -> Iterator[Offer]:
    token = _current.set(current := Offer())
    try:
        yield current
    finally:
        _current.reset(token)


class ByHand(Backend):
    name = BY_HAND
    xp = np

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        return numpy_arrays.copy_like(values, dtype, like)

    def shared_memory(self, arrays: Arrays) -> Sequence[Memory]:
        return numpy_arrays.shared_memory(arrays)

    def dressed(self, array: Array, like: Array) -> Array:
        return numpy_arrays.dressed(array, like)

    def symmetrised(self, array: Array) -> Array:
        if current := _current.get():
            current.symmetric.append(array)
        return self.symmetric_part(array)

    def symmetric_part(self, array: Array) -> Array:
        return super().symmetrised(array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        np.asarray(array)[...] = values  # A write through a masked array would lift its mask.

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        outputs, derivative, reaching = self._with_derivative(fn, xs)
        return outputs, lambda cotangents: tuple(reaching(derivative().pull(self._on_host(cotangents))))

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        outputs, derivative, reaching = self._with_derivative(fn, xs)
        return outputs, tuple(derivative().push(reaching(self._on_host(tangents))))

    def _on_host(self, arrays: Arrays) -> list[NDArray[Any]]:
        return [as_numpy(self, array) for array in arrays]

    def _with_derivative(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Callable[[], Linear], Product]:
        """The outputs, their derivative, and what takes the part of a move that reaches the function."""
        with offered() as current:
            outputs = fn(*xs)
        if current.derivative is None:
            raise UsageError(f'the backend "{BY_HAND}" needs a derivative to check: give gradient=, jacobian= or vjp=')
        is_symmetric = [any(x is array for array in current.symmetric) for x in xs]

        def reaching(moves: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
            return [
                self.symmetric_part(move) if is_one else move for move, is_one in zip(moves, is_symmetric, strict=True)
            ]

        return outputs, current.derivative, reaching


class OnFramework(ByHand):
    """For a framework's arrays, with or without NumPy's beside them. The framework differentiates nothing."""

    def __init__(self, framework: Backend) -> None:
        self._framework, self._numpy = framework, ByHand()
        vars(self).update({name: getattr(framework, name) for name in SHARED})

    def owns(self, value: Any) -> bool:
        return self._of(value).owns(value)

    def dtype(self, array: Array) -> str:
        return self._of(array).dtype(array)

    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        return self._of(like).from_numpy(values, dtype, like)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return self._of(array).to_numpy(array)

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        self._of(array).assign(array, values)

    def dressed(self, array: Array, like: Array) -> Array:
        """It keeps the mark of a trainable array, since a gradient function may ask the framework for a part."""
        own = self._of(like)
        return own.dressed(own.requiring_gradient(array, like) if own.requires_gradient(like) else array, like)

    def symmetric_part(self, array: Array) -> Array:
        return Backend.symmetrised(self._of(array), array)

    def is_sparse(self, array: Array) -> bool:
        return self._of(array).is_sparse(array)

    def another_key(self, array: Array) -> Array | None:
        return self._of(array).another_key(array)

    def expendable(self, array: Array) -> Callable[[], Array] | None:
        return self._of(array).expendable(array)

    def snapshot(self, value: Any) -> Snapshot | None:
        return self._framework.snapshot(value)

    def widenings(self) -> Sequence[Widening]:
        """A hand-written derivative needs values, which it would not get while it is traced."""
        return () if self._framework.traces else self._framework.widenings()

    def _of(self, value: Any) -> Backend:
        return self._framework if self._framework.owns(value) else self._numpy
