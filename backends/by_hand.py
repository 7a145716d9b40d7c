"""The backend `numpy`, whose derivatives are functions that the user has written."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.backends import numpy_arrays
from gradconform.core.contract.errors import Refusal, Unsupported, UsageError
from gradconform.core.contract.options import BY_HAND
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.backend import Backend, Memory

NO_FORWARD_MODE = "only a LinearOperator has a forward product of its own"


class WrongForm(Refusal):
    """A derivative has the wrong shape or type."""


class Jacobian:
    """What a derivative has returned: an array, a sparse matrix, a linear operator, or the function `product`."""

    def __init__(self, given: Any, x: NDArray[Any], y: NDArray[Any], name: str) -> None:
        self._x, self._y = x, y
        self._is_operator = hasattr(given, "matvec")
        self._matrix: Any = given if self._is_operator or hasattr(given, "tocsr") else as_numbers(given, x, name)
        shapes = [y.shape + x.shape, (y.size, x.size), *[x.shape] * (y.size == 1)]
        if (shape := tuple(self._matrix.shape)) not in (shapes if name != "gradient" else [x.shape]):
            wanted = x.shape if name == "gradient" else shapes[0]
            raise WrongForm(f"The {name} has shape {shape}, but it must have shape {wanted}.")
        if isinstance(self._matrix, np.ndarray):
            # A complex gradient is the conjugate of a row of the Jacobian.
            self._matrix = (self._matrix.conj() if name == "gradient" else self._matrix).reshape(y.size, x.size)

    def pull(self, cotangent: NDArray[Any]) -> NDArray[Any]:
        row = cotangent.ravel()
        if not self._is_operator:
            # Rows without weight are left out, so that a NaN in one does not spoil the others.
            rows = np.flatnonzero(row)
            matrix = self._matrix if isinstance(self._matrix, np.ndarray) else self._matrix.tocsr()
            return self._shaped(matrix[rows].conj().T @ row[rows])
        try:
            return self._shaped(self._matrix.rmatvec(row))
        except NotImplementedError:
            columns = (self._matrix.matvec(np.eye(1, self._x.size, i)[0]) for i in range(self._x.size))
            return self._shaped([np.vdot(column, row) for column in columns])

    def push(self, tangent: NDArray[Any]) -> NDArray[Any]:
        if not self._is_operator:
            raise Unsupported(NO_FORWARD_MODE)
        return np.reshape(self._matrix.matvec(self._shaped(tangent).ravel()), self._y.shape)

    def _shaped(self, values: Any) -> NDArray[Any]:
        array = np.reshape(values, self._x.shape)
        return array if np.iscomplexobj(self._x) else array.real


def as_numbers(given: Any, x: NDArray[Any], name: str) -> NDArray[Any]:
    """A copy, since the function may write its next answer into the same array."""
    array = np.array(given.filled(0) if isinstance(given, np.ma.MaskedArray) else given)
    is_narrower = array.dtype.kind in "fc" and np.finfo(array.dtype).eps > np.finfo(x.dtype).eps
    if array.dtype.kind not in "biufc":
        raise WrongForm(f"The {name} is {type(given).__name__}, but it must be an array of numbers.")
    if is_narrower or (name == "gradient" and np.iscomplexobj(array) and not np.iscomplexobj(x)):
        raise WrongForm(f"The {name} has type {array.dtype}, but the argument has type {x.dtype}.")
    return array


@dataclass
class _Pass:
    """What the function under test leaves behind within a pass of the backend."""

    jacobian: Callable[[], Jacobian] | None = None
    is_symmetric: bool = False  # It was given the symmetric part of the input.


_current: ContextVar[_Pass | None] = ContextVar("current", default=None)


def offer(jacobian: Callable[[], Jacobian]) -> None:
    """It is called only when a product is needed, as an optimiser may ask for it after other calls."""
    if current := _current.get():
        current.jacobian = cache(jacobian)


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
            current.is_symmetric = True
        return super().symmetrised(array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        np.asarray(array)[...] = values  # A write through a masked array would lift its mask.

    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        outputs, jacobian, part = self._with_jacobian(partial(fn, *xs))
        return outputs, lambda cotangents: (part(jacobian().pull(cotangents[0])),)

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        outputs, jacobian, part = self._with_jacobian(partial(fn, *xs))
        return outputs, (jacobian().push(part(tangents[0])),)

    def _with_jacobian(self, call: Callable[[], Arrays]) -> tuple[Arrays, Callable[[], Jacobian], Callable[..., Array]]:
        """The outputs, their Jacobian, and what takes the part of a move that reaches the function."""
        token = _current.set(current := _Pass())
        try:
            outputs = call()
        finally:
            _current.reset(token)
        if current.jacobian is None:
            raise UsageError(f'the backend "{BY_HAND}" needs a derivative to check: give gradient= or jacobian=')
        return outputs, current.jacobian, self.symmetrised if current.is_symmetric else np.asarray
