"""The two problems, their references, and how a case of this suite is declared."""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.cases.reference.diagonal_noise import INCREMENTS, NEURAL_SDE, STEP
from gradconform.cases.reference.lotka_volterra import INTERVAL, SAMPLES, rhs
from gradconform.core.contract.case import Builder, Case
from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.options import Options, Reference
from gradconform.core.contract.results import Kind, Role
from gradconform.core.protocols.arrays import Array

TIMES = INTERVAL * np.arange(SAMPLES + 1)
TOLERANCE = 1e-9  # relative and absolute, for every adaptive solver
ACCURACY = 1e-6  # what a gradient may be off by at that tolerance, as a share of its largest entry
TIGHT, MOST_STEPS = 1e-13, 5000  # for the SciPy solve that is differenced; the steps are between two sample times
# Of the ODE itself, from a 40-digit Taylor integrator with central differences.
EXACT = Reference(
    value=64.91208950464762,
    gradient=(
        [0.2119656697922494, -17.19100507073633],
        [13.15671952676628, -16.81051404353489, 7.702708131414366, -25.63947585968428],
    ),
)

# The noise is the straight-line path through the fixed increments, so that any number of steps solves one equation.
SDE_TIMES = STEP * np.arange(len(INCREMENTS) + 1)
PATH = np.vstack([np.zeros(2), np.cumsum(INCREMENTS, axis=0)])
DISCRETE_SDE: dict[str, Any] = {"source": thread.D, "reference": NEURAL_SDE}
CONTINUOUS_SDE: dict[str, Any] = {"source": thread.D, "sizes": (10, 40)}


def slope(xp: Any, u: Array, p: Array, t: Array) -> Array:
    """The Lotka-Volterra right-hand side, out of place."""
    meetings = u[0] * u[1] * t
    return xp.stack([p[0] * u[0] - p[1] * meetings, p[3] * meetings - p[2] * u[1]])


def loss(states: Array) -> Array:
    return ((states - 2) ** 2).sum() / 2


def tight_loss(u0: Array, p: Array) -> float:
    """The loss by SciPy, to ten digits. Differences are taken of this, since an adaptive solve is a staircase."""
    rates, du = np.asarray(p).tolist(), [0.0, 0.0]

    def right_side(u: Array, t: float) -> list[float]:
        rhs(du, u.tolist(), rates, t)
        return du

    solve = importlib.import_module("scipy.integrate").odeint
    return loss(solve(right_side, np.asarray(u0), TIMES, rtol=TIGHT, atol=TIGHT, mxstep=MOST_STEPS))


ODE: dict[str, Any] = {"source": thread.A, "reference": EXACT, "accuracy": ACCURACY, "surrogate": tight_loss}


def library(name: str) -> ModuleType:
    """A solver library. Without it, or without SciPy, the case is unsupported."""
    try:
        importlib.import_module("scipy")
        return importlib.import_module(name)
    except ImportError as error:
        missing = (error.name or name).partition(".")[0]
        raise Unsupported(f"{missing} is not installed: pip install {missing}, or the `solvers` extra") from error


def declarer(backend: str, cases: list[Case]) -> Callable[..., Callable[[Builder], Builder]]:
    """The decorator that adds a case for this backend to the list."""

    def declare(
        name: str, *, source: str, role: Role = "conformance", must_find: Kind | None = None, **options: Any
    ) -> Callable[[Builder], Builder]:
        def record(build: Builder) -> Builder:
            # A solve takes up to seconds, so only the value and the first derivative are checked.
            case = thread.Reproduction(
                id=f"solvers/{name}",
                build=build,
                backends=(backend,),
                options=Options(checks=["value"], **options),
                source=source,
                role=role,
                must_find=must_find,
                summary=inspect.getdoc(build) or "",
            )
            cases.append(case)
            return build

        return record

    return declare
