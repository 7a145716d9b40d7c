"""Probes of an adapter's arrays, errors and settings."""

import numpy as np

from gradconform.core.protocols.backend import Backend
from gradconform.kit.probe import Probe, expect, native, require

MATRIX = np.arange(1.0, 7.0).reshape(2, 3) / 7  # sevenths do not survive float32


def ownership(backend: Backend) -> None:
    require(backend.owns(*native(backend, MATRIX)), "owns() must accept what from_numpy() makes")
    for value in (None, "text", 1, 1.5, [1.5], {"w": MATRIX}):
        require(not backend.owns(value), f"owns() must refuse a {type(value).__name__}")


def round_trip(backend: Backend) -> None:
    for values in (MATRIX, MATRIX.T, np.array(1 / 3), np.zeros((0, 2))):
        array = backend.from_numpy(values, "float64")
        require(backend.dtype(array) == "float64", f"dtype() must be 'float64', not {backend.dtype(array)!r}")
        require(isinstance(backend.to_numpy(array), np.ndarray), "to_numpy() must return a NumPy array")
        again = backend.from_numpy(values, "float64", array)
        expect(backend, (array, again), (values, values), "to_numpy(from_numpy(values))")


def own_memory(backend: Backend) -> None:
    values = MATRIX.copy()
    array = backend.from_numpy(values, "float64")
    values[...] = 0
    require(backend.to_numpy(array).all(), "from_numpy() must copy its values")


def narrowing(backend: Backend) -> None:
    array = backend.from_numpy(MATRIX, "float32")
    require(backend.dtype(array) == "float32", "from_numpy() must convert to the type that it is asked for")
    expect(backend, (array,), (MATRIX.astype(np.float32),), "a float32 array")


def assignment(backend: Backend) -> None:
    (array,) = native(backend, MATRIX)
    backend.assign(array, 2 * MATRIX)
    expect(backend, (array,), (2 * MATRIX,), "the array after assign()")


def ordinary_errors(backend: Backend) -> None:
    for kind in (ValueError, TypeError, RuntimeError, NotImplementedError):
        error = kind("a mistake in the user's code")
        require(not backend.is_gap(error), f"is_gap() must not take every {kind.__name__} for a missing feature")


def random_state(backend: Backend) -> None:
    backend.seed(1)
    before = backend.random_state()
    with backend.session():
        backend.seed(2)
    require(backend.random_state() == before, "session() must restore the random state")


PROBES = (
    Probe("ownership", ownership),
    Probe("round trip", round_trip),
    Probe("own memory", own_memory),
    Probe("float32", narrowing, optional=True),
    Probe("assign", assignment, optional=True),
    Probe("ordinary errors", ordinary_errors),
    Probe("random state", random_state),
)
