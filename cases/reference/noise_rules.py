"""Thread D's failures: pullbacks of the noise term that give the right numbers, slowly or only on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.cases.reference.diagonal_noise import TIME, large_noise
from gradconform.cases.reference.lotka_volterra import P
from gradconform.cases.reference.native import on_each, with_rule
from gradconform.core.contract.case import Built
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.D)
CASES = THREAD.cases

SIZES = (3, 32, 64)  # the numbers are checked at the first
Gradients = tuple[Array, Array]
Rule = Callable[[Any, Array, Array, Array], Gradients]


def single_vjp(xp: Any, k: Array, u: Array, p: Array) -> Gradients:
    """The pullback of `large_noise` for the cotangent k, which is the adjoint times dW."""
    return k * _slope(u, p), _by_parameter(xp, k, u, p)


def per_column_vjp(xp: Any, k: Array, u: Array, p: Array) -> Gradients:
    """One whole pullback for each column of the noise matrix."""
    du, dp, dimensions = 0, 0, xp.arange(len(u))
    for column in range(len(u)):
        du_column, dp_column = single_vjp(xp, k * (dimensions == column), u, p)
        du, dp = du + du_column, dp + dp_column
    return du, dp


def indexing_vjp(xp: Any, k: Array, u: Array, p: Array) -> Gradients:
    slope = _slope(u, p)
    return xp.stack([k[i] * slope[i] for i in range(len(u))]), _by_parameter(xp, k, u, p)


def reading_vjp(xp: Any, k: Array, u: Array, p: Array) -> Gradients:
    return k * _slope(u, [float(rate) for rate in p]), _by_parameter(xp, k, u, p)


def _slope(u: Array, p: Array) -> Array:
    return p[0] + 2 * p[2] * p[3] * TIME * u


def _by_parameter(xp: Any, k: Array, u: Array, p: Array) -> Array:
    square = TIME * xp.sum(k * u * u)
    return xp.stack([xp.sum(k * u), -TIME * xp.sum(k), p[3] * square, p[2] * square])


def noise_term(framework: str, xp: Any, size: int, rule: Rule) -> Built:
    """g(u) dW in this many dimensions, with this pullback."""
    u, increment = np.random.default_rng(854).uniform(0.1, 1.0, (2, size))
    dw = xp.asarray(increment)
    term = with_rule(framework, lambda u, p: large_noise(u, p) * dw, lambda g, u, p: rule(xp, g * dw, u, p))
    return lambda u, p: term(u, p), (u, P)


@on_each(THREAD, "noise-rule-per-column", "cost-blowup", sizes=SIZES, checks="cost-blowup")
def per_column(framework: str, xp: Any, size: int) -> Built:
    """One VJP for each dimension, which is quadratic."""
    return noise_term(framework, xp, size, per_column_vjp)


@on_each(THREAD, "noise-rule-indexing", "host-read", checks="host-read")
def indexing(framework: str, xp: Any) -> Built:
    """The pullback goes through its arrays entry by entry."""
    return noise_term(framework, xp, SIZES[0], indexing_vjp)


@on_each(THREAD, "noise-rule-scalar-read", "host-read", ("torch", "jax"), checks="host-read")
def scalar_read(framework: str, xp: Any) -> Built:
    """The pullback reads the parameters as Python floats. autograd has no device to read them from."""
    return noise_term(framework, xp, SIZES[0], reading_vjp)


@on_each(THREAD, "noise-rule-single", None, sizes=SIZES, checks=("cost-blowup", "host-read"))
def single(framework: str, xp: Any, size: int) -> Built:
    """One VJP with dW inside: linear, and with no reads."""
    return noise_term(framework, xp, size, single_vjp)
