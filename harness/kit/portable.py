"""Probes of `xp`, and of a whole portable case."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradconform.core.contract.case import Built, Case
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.backend import Backend
from gradconform.kit.probe import Probe, expect, native, require
from gradconform.run.runner import run_case

X, U = np.array([[0.3, -1.1, 2.0], [0.7, 1.3, -0.4]]), np.array([[1.5, -0.6, 0.9], [-0.8, 0.2, 1.7]])

# The names that portable cases can hardly do without: a use of each, and its value at X.
USES: dict[str, tuple[Callable[[Any, Array], Array], Any]] = {
    "sin": (lambda xp, x: xp.sin(x), np.sin(X)),
    "exp": (lambda xp, x: xp.exp(x), np.exp(X)),
    "sum": (lambda xp, x: xp.sum(x, axis=1, keepdims=True), X.sum(axis=1, keepdims=True)),
    "where": (lambda xp, x: xp.where(x > 0, x, -x), np.abs(X)),
    "stack": (lambda xp, x: xp.stack([x[1], x[0]], axis=1), X[::-1].T),
    "concat": (lambda xp, x: xp.concat([x[0], x[1]]), X.ravel()),
    "reshape": (lambda xp, x: xp.reshape(x, (3, 2)), X.reshape(3, 2)),
    "matmul": (lambda xp, x: xp.matmul(x, x[0]), X @ X[0]),
    "asarray": (lambda xp, x: xp.asarray(U) * xp.asarray(x), U * X),
    "zeros": (lambda xp, x: xp.zeros((2,)) + 1 / 3, [1 / 3] * 2),  # in float64
}


def name(use: Callable[[Any, Array], Array], expected: Any, backend: Backend) -> None:
    expect(backend, (use(backend.xp, *native(backend, X)),), (expected,), "its value")


def loop(backend: Backend) -> None:
    repeated = backend.xp.loop(lambda i, state, x: state * x + i, 3)
    outputs, pullback = backend.vjp(lambda x: (repeated(x, x),), native(backend, X))
    expect(backend, outputs, (X**4 + X + 2,), "the state after three steps")
    expect(backend, pullback(native(backend, U)), ((4 * X**3 + 1) * U,), "the gradient through the loop")


def buffer(backend: Backend) -> None:
    def write(x: Array) -> Arrays:
        storage = backend.xp.buffer(x)
        before = storage[0]
        storage[0] = storage[1] * before
        return storage[...], before

    (x,) = native(backend, X)
    expect(backend, write(x), ([X[0] * X[1], X[1]], X[0]), "the buffer, and a read made before the write,")
    expect(backend, (x,), (X,), "the array that the buffer was made from")
    gradients = backend.vjp(write, (x,))[1](native(backend, U, U[1]))
    expect(backend, gradients, ([U[0] * X[1] + U[1], U[0] * X[0] + U[1]],), "the gradient through the buffer")


def custom_rule(backend: Backend) -> None:
    rule = backend.xp.with_pullback(lambda x, y: x * y, lambda cotangent, x, y: (3 * cotangent * y, cotangent + x))
    outputs, pullback = backend.vjp(lambda x, y: (rule(x, y),), native(backend, X, U))
    expect(backend, outputs, (X * U,), "the value under a custom rule")
    expect(backend, pullback(native(backend, U)), (3 * U * U, U + X), "the gradients, which are the rule's,")


def whole_case(backend: Backend) -> None:
    def build(xp: Any) -> Built:
        return lambda p: {"y": xp.sin(p["x"]) * xp.sum(p["u"] * p["x"])}, ({"x": X, "u": U},)

    result = run_case(Case(id="", build=build), backend)
    require(result.status == "pass", f"a correct function must pass, but gives {' '.join(str(result).split())}")


PROBES = (
    *(Probe(f"xp.{label}", partial(name, *use)) for label, use in USES.items()),
    Probe("xp.loop", loop),
    Probe("xp.buffer", buffer, optional=True),
    Probe("xp.with_pullback", custom_rule, optional=True, is_feature=False),
    Probe("whole case", whole_case),
)
