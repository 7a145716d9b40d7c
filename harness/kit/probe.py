"""One probe of the self-test, and the assertions that probes share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.backend import Backend, as_numpy

RELATIVE = 1e-10  # far above float64 rounding in these small problems, and far below float32's


class Probe(NamedTuple):
    name: str
    run: Callable[[Backend], None]
    optional: bool = False  # the adapter may answer with Unsupported
    is_feature: bool = True  # if so, that answer is listed among what the adapter lacks


class Broken(Exception):
    """The adapter has broken a promise of the protocol. The message says which."""


def require(condition: object, promise: str) -> None:
    if not condition:
        raise Broken(promise)


def native(backend: Backend, *values: Any) -> Arrays:
    """The values as arrays of the backend's, each in its own type."""
    return tuple(backend.from_numpy(array, array.dtype.name) for array in map(np.array, values))


def expect(backend: Backend, arrays: Any, expected: Sequence[Any], what: str) -> None:
    """Requires a tuple of arrays with the expected shapes and values."""
    require(isinstance(arrays, tuple | list), f"{what} must be a tuple of arrays, not {type(arrays).__name__}")
    require(len(arrays) == len(expected), f"{what} must be {len(expected)} arrays, not {len(arrays)}")
    for array, right in zip(arrays, map(np.asarray, expected), strict=True):
        require(array is not None, f"{what} must be arrays, with zeros in place of None")
        values = np.asarray(as_numpy(backend, array))
        require(values.shape == right.shape, f"{what} must have shape {right.shape}, not {values.shape}")
        close = np.allclose(values, right, rtol=RELATIVE, atol=RELATIVE)
        require(close, f"{what} must be {right.tolist()}, not {values.tolist()}")
