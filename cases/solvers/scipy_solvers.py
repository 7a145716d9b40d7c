"""autograd's adjoint of SciPy's `odeint`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.cases.reference.lotka_volterra import U0, P, rhs
from gradconform.cases.solvers import problems
from gradconform.cases.solvers.problems import ODE, TOLERANCE, library, loss, slope
from gradconform.core.contract.case import Built, Case
from gradconform.core.protocols.arrays import Array

CASES: list[Case] = []
declare = problems.declarer("autograd", CASES)


def _ode(right_side: Callable[[Array, Array, Array], Array]) -> Built:
    from autograd.builtins import tuple as traced_tuple

    library("scipy")
    from autograd.scipy.integrate import odeint

    def total(u0: Array, p: Array) -> Array:
        return loss(odeint(right_side, u0, problems.TIMES, traced_tuple((p,)), rtol=TOLERANCE, atol=TOLERANCE))

    return total, (U0, P)


@declare("lotka-volterra/autograd-odeint", **ODE)
def adjoint(xp: Any) -> Built:
    """The continuous adjoint, solved backwards in time."""
    return _ode(lambda u, t, p: slope(xp, u, p, t))


@declare("lost-buffer/autograd-odeint", role="reproduction", must_find="zeroed-gradient", **ODE)
def lost_buffer() -> Built:
    """Thread A's whole failure: a primitive hides its writes, so the adjoint solve gives dL/dp = 0."""
    from autograd.extend import defvjp, primitive

    @primitive
    def wrapper(du: Array, u: Array, p: Array, t: Array) -> float:
        rhs(du, u, p, t)
        return 0.0

    defvjp(wrapper, None, None, None, None)

    def wrapped(u: Array, t: Array, p: Array) -> Array:
        wrapper(du := np.zeros(2), u, p, t)
        return du

    return _ode(wrapped)
