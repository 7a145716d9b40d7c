"""diffrax."""

from collections.abc import Callable
from typing import Any

from gradconform.cases.reference.diagonal_noise import INCREMENTS, PARAMETERS, START
from gradconform.cases.reference.lotka_volterra import U0, P
from gradconform.cases.solvers import problems
from gradconform.cases.solvers.problems import CONTINUOUS_SDE, DISCRETE_SDE, ODE, TOLERANCE, library, loss, slope
from gradconform.core.contract.case import Built, Case
from gradconform.core.protocols.arrays import Array

CASES: list[Case] = []
declare = problems.declarer("jax", CASES)


def _ode_loss(xp: Any, adjoint: str) -> Callable[[Array, Array], Array]:
    import jax

    diffrax, times = library("diffrax"), problems.TIMES
    term = diffrax.ODETerm(lambda t, u, p: slope(xp, u, p, t))
    options = {
        "saveat": diffrax.SaveAt(ts=times),
        "stepsize_controller": diffrax.PIDController(rtol=TOLERANCE, atol=TOLERANCE),
        "adjoint": getattr(diffrax, adjoint)(),
    }
    return jax.jit(
        lambda u0, p: loss(diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, times[-1], None, u0, p, **options).ys)
    )


@declare("lotka-volterra/diffrax-checkpointed", **ODE)
def checkpointed(xp: Any) -> Built:
    """Reverse mode through the solver's own steps, with checkpoints."""
    return _ode_loss(xp, "RecursiveCheckpointAdjoint"), (U0, P)


@declare("lotka-volterra/diffrax-backsolve", **ODE)
def backsolve(xp: Any) -> Built:
    """The continuous adjoint, solved backwards in time."""
    return _ode_loss(xp, "BacksolveAdjoint"), (U0, P)


@declare("lotka-volterra/diffrax-forward", **ODE)
def forward(xp: Any) -> Built:
    """Forward sensitivities. That solve has no reverse mode, so the pullback uses its whole Jacobian."""
    import jax

    solve = _ode_loss(xp, "ForwardMode")
    sensitivities = jax.jit(jax.jacfwd(solve, (0, 1)))
    total = jax.custom_vjp(solve)
    total.defvjp(lambda u0, p: (solve(u0, p), sensitivities(u0, p)), lambda parts, g: (g * parts[0], g * parts[1]))
    return lambda u0, p: total(u0, p), (U0, P)


def _sde(steps: int, solver: str, adjoint: str) -> Built:
    import jax

    diffrax, lineax, times = library("diffrax"), library("lineax"), problems.SDE_TIMES

    def affine(layer: dict[str, Array], u: Array) -> Array:
        return layer["weight"] @ u + layer["bias"]

    def total(u0: Array, params: dict[str, Any]) -> Array:
        drift = diffrax.ODETerm(lambda t, u, params: affine(params["drift"], u))
        diffusion = diffrax.ControlTerm(
            lambda t, u, params: lineax.DiagonalLinearOperator(affine(params["diffusion"], u)),
            diffrax.LinearInterpolation(jax.numpy.asarray(times), jax.numpy.asarray(problems.PATH)),
        )
        options = {"saveat": diffrax.SaveAt(ts=times), "adjoint": getattr(diffrax, adjoint)()}
        terms, method = diffrax.MultiTerm(drift, diffusion), getattr(diffrax, solver)()
        return diffrax.diffeqsolve(terms, method, 0.0, times[-1], 1 / steps, u0, params, **options).ys.sum()

    return jax.jit(total), (START, PARAMETERS)


@declare("neural-sde/diffrax-checkpointed", **DISCRETE_SDE)
def sde_checkpointed() -> Built:
    """Reverse mode through ten Euler-Heun steps, which has an exact reference."""
    return _sde(len(INCREMENTS), "EulerHeun", "RecursiveCheckpointAdjoint")


@declare("neural-sde/diffrax-backsolve", order=2, **CONTINUOUS_SDE)
def sde_backsolve(xp: Any, steps: int) -> Built:
    """The continuous adjoint with Heun's method, since diffrax refuses Euler-Heun here."""
    return _sde(steps, "Heun", "BacksolveAdjoint")
