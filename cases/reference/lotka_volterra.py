"""Thread A: a Lotka-Volterra right-hand side that writes into a buffer, and the gradient of a solve.

u1' = p1 u1 - p2 u1 u2 t and u2' = -p3 u2 + p4 u1 u2 t. The loss is half the squared distance of u from 2, summed
over the times 0, 0.5, ..., 10.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.core.contract.case import Built
from gradconform.core.contract.options import Reference
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.A)
CASES = THREAD.cases

U0, P = np.array([1.0, 1.0]), np.array([1.5, 1.0, 3.0, 1.0])
SAMPLES, INTERVAL, STEPS_BETWEEN = 20, 0.5, 10

# By hand. At t = 0 two entries are truly zero and would hide a lost gradient, so the reproductions use t = 1.
PULLBACKS = {
    0.0: Reference(value=[1.5, -3], cotangent=[2, 3], gradient=([3, -9], [2, 0, -3, 0])),
    1.0: Reference(value=[0.5, -2], cotangent=[2, 3], gradient=([4, -8], [2, -2, -3, 3])),
}
# The exact derivative of 200 classical Runge-Kutta steps, which is a far sharper test than that of the ODE.
SOLVE = Reference(
    value=64.91119563097988,
    gradient=(
        [0.2125507690150379, -17.19159855545982],
        [13.15076091608055, -16.81046335004903, 7.699654627371783, -25.639117739788812],
    ),
)


def rhs(du: Any, u: Array, p: Array, t: float) -> None:
    du[0] = p[0] * u[0] - p[1] * u[0] * u[1] * t
    du[1] = -p[2] * u[1] + p[3] * u[0] * u[1] * t


@dataclass(frozen=True)
class Problem:
    """An object that stands between the solver and the right-hand side, as the thread's ODEFunction does."""

    f: Callable[..., None]

    def __call__(self, du: Any, u: Array, p: Array, t: float) -> None:
        self.f(du, u, p, t)


def out_of_place(xp: Any, write: Callable[..., None], t: float) -> Callable[[Array, Array], Array]:
    def slope(u: Array, p: Array) -> Array:
        du = xp.buffer(xp.zeros_like(u))
        write(du, u, p, t)
        return du[...]

    return slope


def _declare_pullback(form: str, write: Callable[..., None], t: float) -> None:
    @THREAD.conformance(f"lotka-volterra/{form}-t{t:g}", reference=PULLBACKS[t])
    def pullback(xp: Any) -> Built:
        """The pullback of the right-hand side through its buffer."""
        return out_of_place(xp, write, t), (U0, P)


for _t in PULLBACKS:
    _declare_pullback("direct", rhs, _t)
    _declare_pullback("wrapped", Problem(rhs), _t)


# The thread is about first derivatives. The neural SDE takes the other checks through a loop, far more cheaply.
@THREAD.conformance("lotka-volterra/solve", reference=SOLVE, checks=("value", "forward"))
def solve(xp: Any) -> Built:
    """The loss of the whole solve, by 200 Runge-Kutta steps."""
    h = INTERVAL / STEPS_BETWEEN

    def step(i: Array, u: Array, start: Array, growth: Array, coupling: Array) -> Array:
        def slope(u: Array, t: Array) -> Array:
            return u * (growth + coupling * t * xp.flip(u))

        t = start + i * h
        k1 = slope(u, t)
        k2 = slope(u + h / 2 * k1, t + h / 2)
        k3 = slope(u + h / 2 * k2, t + h / 2)
        k4 = slope(u + h * k3, t + h)
        return u + h / 6 * (k1 + 2 * (k2 + k3) + k4)

    advance = xp.loop(step, STEPS_BETWEEN)

    def cost(u: Array) -> Array:
        return xp.sum((u - 2) ** 2) / 2

    def sample(k: Array, state: tuple[Array, Array], *rates: Array) -> tuple[Array, Array]:
        u = advance(state[0], xp.asarray(k * INTERVAL), *rates)  # An array lets compiled steps be reused.
        return u, state[1] + cost(u)

    run = xp.loop(sample, SAMPLES)

    def loss(u0: Array, p: Array) -> Array:
        return run((u0, cost(u0)), xp.stack([p[0], -p[2]]), xp.stack([-p[1], p[3]]))[1]

    return loss, (U0, P)
