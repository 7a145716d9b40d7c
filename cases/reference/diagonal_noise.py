"""Thread D: the pullback of diagonal noise, column by column and all at once, and a neural SDE."""

from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.cases.reference.lotka_volterra import P, out_of_place, rhs
from gradconform.core.contract.case import Built
from gradconform.core.contract.options import Reference
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.D)
CASES = THREAD.cases

# The noise term is g(y) dW, with thread A's right-hand side as g. Both ways of taking it have this pullback.
Y, TIME, DW = np.array([0.6, 0.8]), 0.5, np.array([0.2, -0.4])
IDENTITY = Reference(cotangent=[0.3, 0.7], gradient=([-0.046, 0.738], [0.036, -0.0144, 0.224, -0.0672]))

# The thread's SDE is unseeded, so these weights and increments are ours.
PARAMETERS = {
    "drift": {"weight": np.array([[0.5, -0.3], [0.2, -0.4]]), "bias": np.array([0.1, -0.2])},
    "diffusion": {"weight": np.array([[0.3, 0.1], [-0.2, 0.4]]), "bias": np.array([0.05, 0.15])},
}
START, STEP = np.array([1.0, 1.0]), 0.1
INCREMENTS = np.array(
    [
        [0.10, -0.32, 0.05, 0.27, -0.14, 0.38, -0.21, 0.02, 0.16, -0.43],
        [-0.25, 0.18, 0.41, -0.09, -0.36, 0.12, 0.07, -0.29, 0.33, -0.04],
    ]
).T
# From a tangent recursion of the same scheme, written without AD.
NEURAL_SDE = Reference(
    value=22.75893474153807,
    gradient=(
        [15.49814036900933, 7.37305502773666],
        [7.59335684799087, 6.22204136413954, 5.04798410850113, 3.98564790586048],
        [6.87498629245578, 4.4606908983476],
        [1.10200499152532, 0.9536828158202, 0.17018058675278, 0.31665110222999],
        [0.79549337290897, 0.35069484380383],
    ),
)


@THREAD.conformance("diagonal-noise/per-column", reference=IDENTITY)
def per_column(xp: Any) -> Built:
    """Each column of the noise matrix is its own evaluation, so the pullback is one VJP for each dimension."""
    noise, columns = out_of_place(xp, rhs, TIME), xp.asarray(np.diag(DW))
    return lambda y, p: sum(noise(y, p) * columns[i] for i in range(len(DW))), (Y, P)


@THREAD.conformance("diagonal-noise/single", reference=IDENTITY)
def single(xp: Any) -> Built:
    """With dW inside, one VJP gives the same numbers."""
    noise, increment = out_of_place(xp, rhs, TIME), xp.asarray(DW)
    return lambda y, p: noise(y, p) * increment, (Y, P)


def large_noise(u: Array, p: Array, t: float = TIME) -> Array:
    """The function that the thread times at 10,000 dimensions."""
    return p[0] * u - p[1] * t + p[2] * p[3] * t * u**2


LARGE_U, LARGE_DW, LARGE_ADJOINT = np.random.default_rng(854).uniform(0.1, 1.0, (3, 40))


def _large_pullback(u: Array, p: Array) -> tuple[Array, Array]:
    k = LARGE_ADJOINT * LARGE_DW
    by_parameter = [u, np.full_like(u, -TIME), p[3] * TIME * u**2, p[2] * TIME * u**2]
    return k * (p[0] + 2 * p[2] * p[3] * TIME * u), np.array(by_parameter) @ k


@THREAD.conformance("diagonal-noise/many", reference=Reference(cotangent=LARGE_ADJOINT, gradient=_large_pullback))
def many_dimensions(xp: Any) -> Built:
    """The single VJP of the thread's large function, against its closed form."""
    increment = xp.asarray(LARGE_DW)
    return lambda u, p: large_noise(u, p) * increment, (LARGE_U, P)


@THREAD.conformance("neural-sde", reference=NEURAL_SDE)
def neural_sde(xp: Any) -> Built:
    """Nested parameters through ten Euler-Heun steps. The predictor has no drift, and the drift is not averaged."""
    increments = xp.asarray(INCREMENTS)

    def affine(layer: dict[str, Array], u: Array) -> Array:
        return xp.matmul(layer["weight"], u) + layer["bias"]

    def step(i: Array, state: tuple[Array, Array], params: dict[str, Any]) -> tuple[Array, Array]:
        u, total = state
        noise = affine(params["diffusion"], u) * increments[i]
        corrected = affine(params["diffusion"], u + noise) * increments[i]
        u = u + STEP * affine(params["drift"], u) + (noise + corrected) / 2
        return u, total + xp.sum(u)

    run = xp.loop(step, len(INCREMENTS))
    return lambda u0, params: run((u0, xp.sum(u0)), params)[1], (START, PARAMETERS)
