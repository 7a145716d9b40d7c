"""torchdiffeq and torchsde."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.cases.reference.diagonal_noise import INCREMENTS, PARAMETERS, START
from gradconform.cases.reference.lotka_volterra import U0, P, rhs
from gradconform.cases.solvers import problems
from gradconform.cases.solvers.problems import CONTINUOUS_SDE, DISCRETE_SDE, ODE, TOLERANCE, library, loss, slope
from gradconform.core.contract.case import Built, Case
from gradconform.core.protocols.arrays import Array

CASES: list[Case] = []
declare = problems.declarer("torch", CASES)
TRAP: dict[str, Any] = {"role": "documented-trap", "must_find": "zeroed-gradient"}
SETTINGS = {"method": "dopri5", "rtol": TOLERANCE, "atol": TOLERANCE}


def _ode(xp: Any, solve: Callable[..., Array]) -> Built:
    times = xp.asarray(problems.TIMES)
    return lambda u0, p: loss(solve(u0, p, times)), (U0, P)


@declare("lotka-volterra/torchdiffeq-odeint", **ODE)
def odeint(xp: Any) -> Built:
    """Reverse mode through the solver's own steps."""
    solve = library("torchdiffeq").odeint
    return _ode(xp, lambda u0, p, times: solve(lambda t, u: slope(xp, u, p, t), u0, times, **SETTINGS))


def _adjoint(xp: Any, right_side: Callable[[Any, Array, Array, Array], Array]) -> Built:
    solve = library("torchdiffeq").odeint_adjoint
    return _ode(
        xp, lambda u0, p, times: solve(lambda t, u: right_side(xp, u, p, t), u0, times, adjoint_params=(p,), **SETTINGS)
    )


@declare("lotka-volterra/torchdiffeq-adjoint", **ODE)
def odeint_adjoint(xp: Any) -> Built:
    """The continuous adjoint, solved backwards in time."""
    return _adjoint(xp, slope)


@declare("lost-buffer/torchdiffeq-adjoint", role="reproduction", must_find="zeroed-gradient", **ODE)
def lost_buffer(xp: Any) -> Built:
    """Thread A's whole failure: the wrapper hides its writes, so the adjoint solve gives dL/dp = 0."""
    import torch

    class Wrapper(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, du: Array, u: Array, p: Array, t: Array) -> Array:
            rhs(du, u, p, t)
            return u.new_zeros(())

        @staticmethod
        def backward(ctx: Any, *cotangents: Array) -> tuple[None, ...]:
            return (None,) * 4

    def wrapped(xp: Any, u: Array, p: Array, t: Array) -> Array:
        du = torch.zeros_like(u)
        nothing = Wrapper.apply(du, u, p, t)
        return du + nothing  # torch refuses a pullback of a result with no graph at all

    return _adjoint(xp, wrapped)


@declare(
    "closed-over-parameter/torchdiffeq-adjoint",
    **ODE | TRAP | {"source": "https://github.com/rtqichen/torchdiffeq/pull/104"},
)
def closed_over_in_ode(xp: Any) -> Built:
    """The adjoint differentiates only a module's own parameters, and drops one that the module closes over."""
    import torch

    adjoint = library("torchdiffeq").odeint_adjoint

    def solve(u0: Array, p: Array, times: Array) -> Array:
        class Dynamics(torch.nn.Module):
            def forward(self, t: Array, u: Array) -> Array:
                return slope(xp, u, p, t)

        return adjoint(Dynamics(), u0, times, **SETTINGS)

    return _ode(xp, solve)


def _sde(xp: Any, steps: int, solver: str, *, names_parameters: bool = False) -> Built:
    import torch

    torchsde = library("torchsde")

    class Path(torchsde.BaseBrownian):  # type: ignore[name-defined]
        dtype, device, shape, levy_area_approximation = torch.float64, torch.device("cpu"), (1, 2), "none"

        def __call__(self, start: Array, end: Array, **_: Any) -> Array:
            ends = [np.interp([float(start), float(end)], problems.SDE_TIMES, row) for row in problems.PATH.T]
            return xp.asarray(np.diff(ends).T)

        def __repr__(self) -> str:
            return "Path()"

    def total(u0: Array, params: dict[str, dict[str, Array]]) -> Array:
        class Neural(torch.nn.Module):
            noise_type, sde_type = "diagonal", "stratonovich"

            def f(self, t: Array, u: Array) -> Array:
                return torch.nn.functional.linear(u, **params["drift"])

            def g(self, t: Array, u: Array) -> Array:
                return torch.nn.functional.linear(u, **params["diffusion"])

        options = {"bm": Path(), "method": "euler_heun", "dt": 1 / steps}
        if solver == "sdeint_adjoint":
            named = [array for layer in params.values() for array in layer.values()]
            options |= {"adjoint_method": "euler_heun", "adjoint_params": named if names_parameters else None}
        return getattr(torchsde, solver)(Neural(), u0[None], xp.asarray(problems.SDE_TIMES), **options).sum()

    return total, (START, PARAMETERS)


@declare("neural-sde/torchsde-sdeint", **DISCRETE_SDE)
def sdeint(xp: Any) -> Built:
    """Reverse mode through ten Euler-Heun steps, which has an exact reference."""
    return _sde(xp, len(INCREMENTS), "sdeint")


@declare("neural-sde/torchsde-adjoint", order=1, **CONTINUOUS_SDE)
def sdeint_adjoint(xp: Any, steps: int) -> Built:
    """The continuous adjoint, whose error falls in proportion to the step."""
    return _sde(xp, steps, "sdeint_adjoint", names_parameters=True)


@declare(
    "closed-over-parameter/torchsde-adjoint",
    order=1,
    **CONTINUOUS_SDE
    | TRAP
    | {"source": "https://github.com/google-research/torchsde/blob/master/torchsde/_core/adjoint.py"},
)
def closed_over_in_sde(xp: Any, steps: int) -> Built:
    """The SDE adjoint, too, drops parameters that its module closes over."""
    return _sde(xp, steps, "sdeint_adjoint")
