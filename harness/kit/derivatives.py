"""Probes of `vjp`, `jvp` and their compositions. They use arithmetic alone, so that `xp` plays no part."""

from functools import partial
from itertools import product
from typing import get_args

import numpy as np

from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat
from gradconform.core.protocols.backend import Backend
from gradconform.kit.probe import Broken, Probe, expect, native, require

X, Y = np.array([0.3, -1.1, 2.0]), np.array([0.7, 1.3, -0.4])
U, V = np.array([1.5, -0.6, 0.9]), np.array([-0.8, 0.2, 1.7])
Z, W = X + 1j * Y, U + 1j * V


def _pair(x: Array, y: Array) -> Arrays:
    return x * x * y, x + y * y


def _pulled(x: Array, y: Array, u: Array, v: Array) -> Arrays:
    return 2 * x * y * u + v, x * x * u + 2 * y * v


def _cube(x: Array) -> Arrays:
    return (x * x * x,)


def reverse(backend: Backend) -> None:
    xs, cotangents = native(backend, X, Y), native(backend, U, V)
    outputs, pullback = backend.vjp(_pair, xs)
    expect(backend, outputs, _pair(X, Y), "the outputs of vjp()")
    expect(backend, pullback(cotangents), _pulled(X, Y, U, V), "the gradients")
    expect(backend, (*xs, *cotangents), (X, Y, U, V), "the inputs and cotangents afterwards")


def reuse(backend: Backend) -> None:
    xs = native(backend, X, Y)
    pullback = backend.vjp(_pair, xs)[1]
    first = pullback(native(backend, U, V))
    expect(backend, pullback(native(backend, V, U)), _pulled(X, Y, V, U), "the gradients of a pullback's second use")
    expect(backend, first, _pulled(X, Y, U, V), "the first gradients, read after the second use,")
    again = backend.vjp(_pair, xs)[1](native(backend, U, V))
    expect(backend, again, _pulled(X, Y, U, V), "the gradients of a second vjp() at the same arrays")


def two_live(backend: Backend) -> None:
    first, second = (backend.vjp(_pair, native(backend, *point))[1] for point in ((X, Y), (Y, X)))
    expect(backend, first(native(backend, U, V)), _pulled(X, Y, U, V), "the gradients of the earlier of two pullbacks")
    expect(backend, second(native(backend, U, V)), _pulled(Y, X, U, V), "the gradients of the later of two pullbacks")


def loose_ends(backend: Backend) -> None:
    """An unused input, an output that is an input, one returned twice, and a constant one."""
    (constant,) = native(backend, V)
    pullback = backend.vjp(lambda x, y: (x, x, constant), native(backend, X, Y))[1]
    expect(backend, pullback(native(backend, U, V, U)), (U + V, 0 * Y), "the gradients of (x, y) -> (x, x, constant)")
    pullback = backend.vjp(lambda x: (constant,), native(backend, X))[1]
    expect(backend, pullback(native(backend, U)), (0 * X,), "the gradient of a constant")


def scalars(backend: Backend) -> None:
    pullback = backend.vjp(lambda a, x: (a * x, a * a), native(backend, 0.5, X))[1]
    expect(backend, pullback(native(backend, U, 3.0)), (U @ X + 3.0, 0.5 * U), "the gradients of a scalar and a vector")


def equal_scalars(backend: Backend) -> None:
    """A framework that interns constants may take two equal inputs for one."""
    pullback = backend.vjp(lambda a, b: (a + 3 * b,), native(backend, 0.5, 0.5))[1]
    expect(backend, pullback(native(backend, 1.0)), (1.0, 3.0), "the gradients of a + 3b, where a equals b,")


def stopped_output(backend: Backend) -> None:
    """A framework may skip such an output, and hand its cotangent to the next."""
    if not (stop := getattr(backend.xp, "stop_gradient", None)):
        raise Unsupported("xp has no stop_gradient")
    pullback = backend.vjp(lambda x: (stop(x * x), x * x), native(backend, X))[1]
    expect(backend, pullback(native(backend, U, V)), (2 * X * V,), "the gradient of x -> (stop_gradient(x * x), x * x)")


def traced_arrays(backend: Backend) -> None:
    def inspect(x: Array) -> Arrays:
        require(backend.owns(x) and backend.owns(x * x), "owns() must accept the arrays that vjp() traces")
        return (x,)

    backend.vjp(inspect, native(backend, X))


def exceptions(backend: Backend) -> None:
    def refuse(x: Array) -> Arrays:
        raise ZeroDivisionError

    try:
        backend.vjp(refuse, native(backend, X))
    except ZeroDivisionError:
        pullback = backend.vjp(_cube, native(backend, X))[1]
        expect(backend, pullback(native(backend, U)), (3 * X * X * U,), "the gradient after an exception")
    else:
        raise Broken("vjp() must let the function's exceptions through")


def complex_reverse(backend: Backend) -> None:
    pullback = backend.vjp(_cube, native(backend, Z))[1]
    what = "the gradient, which is the cotangent times the conjugate of the derivative,"
    expect(backend, pullback(native(backend, W)), (np.conj(3 * Z * Z) * W,), what)


def complex64(backend: Backend) -> None:
    """The same convention, for a framework that has no complex128. These numbers are exact in single precision."""
    z, w = (backend.from_numpy(np.array([value]), "complex64") for value in (1 + 2j, 3 - 1j))
    expect(backend, backend.vjp(_cube, (z,))[1]((w,)), ([np.conj(3 * (1 + 2j) ** 2) * (3 - 1j)],), "the gradient")


def forward(backend: Backend) -> None:
    outputs, tangents = backend.jvp(_pair, native(backend, X, Y), native(backend, U, V))
    expect(backend, outputs, _pair(X, Y), "the outputs of jvp()")
    expect(backend, tangents, (2 * X * Y * U + X * X * V, U + 2 * Y * V), "the tangents")
    (constant,) = native(backend, V)
    tangents = backend.jvp(lambda x: (x, constant), native(backend, X), native(backend, U))[1]
    expect(backend, tangents, (U, 0 * V), "the tangents of x -> (x, constant)")


def complex_forward(backend: Backend) -> None:
    tangents = backend.jvp(_cube, native(backend, Z), native(backend, W))[1]
    expect(backend, tangents, (3 * Z * Z * W,), "the tangent, which has no conjugate,")


def nesting(outer: Mode, inner: Mode, backend: Backend) -> None:
    """An adapter that cannot nest must say so: the zeros that it would give look like a fault of the user's."""
    nested = backend.nested(outer, inner, _cube, native(backend, X))

    def derivative(mode: Mode, fn: Flat, xs: Arrays, seeds: Arrays) -> Arrays:
        return nested.vjp(fn, xs)[1](seeds) if mode == "reverse" else nested.jvp(fn, xs, seeds)[1]

    def first(x: Array) -> Arrays:
        return derivative(inner, _cube, (x,), native(backend, U))

    second = derivative(outer, first, native(backend, X), native(backend, V))
    expect(backend, second, (6 * X * U * V,), "the second derivative, unless nested() raises Unsupported,")


def preparation(backend: Backend) -> None:
    prepared = backend.prepare(_pair, native(backend, U, V))
    expect(backend, prepared(*native(backend, X, Y)), _pair(X, Y), "the prepared function's value at another input")
    pullback = backend.vjp(prepared, native(backend, X, Y))[1]
    expect(backend, pullback(native(backend, U, V)), _pulled(X, Y, U, V), "the prepared function's gradients")


def batching(backend: Backend) -> None:
    def pull(x: Array, u: Array) -> Arrays:
        return backend.under_vmap().vjp(_cube, (x,))[1]((u,))

    xs, us = np.stack([X, Y]), np.stack([U, V])
    scaled = backend.vmap(lambda x: (x * x[0],))(*native(backend, xs))
    expect(backend, scaled, (xs * xs[:, :1],), "the values under vmap()")
    expect(backend, backend.vmap(pull)(*native(backend, xs, us)), (3 * xs * xs * us,), "the gradients under vmap()")


PROBES = (
    Probe("reverse", reverse),
    Probe("pullback reuse", reuse),
    Probe("two live pullbacks", two_live),
    Probe("loose ends", loose_ends),
    Probe("scalars", scalars),
    Probe("equal scalars", equal_scalars),
    Probe("stopped output", stopped_output, optional=True, is_feature=False),
    Probe("traced arrays", traced_arrays),
    Probe("exceptions", exceptions),
    Probe("prepare", preparation),
    Probe("complex reverse", complex_reverse, optional=True),
    Probe("complex64", complex64, optional=True, is_feature=False),
    Probe("forward", forward, optional=True),
    Probe("complex forward", complex_forward, optional=True),
    *(
        Probe(f"{outer}-over-{inner}", partial(nesting, outer, inner), optional=True)
        for outer, inner in product(get_args(Mode), repeat=2)
    ),
    Probe("vmap", batching, optional=True),
)
