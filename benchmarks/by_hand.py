"""Compare `check(f, x, gradient=...)` with SciPy's two ways of checking a gradient.

    python benchmarks/by_hand.py

Each function is checked with its right gradient, and with each entry in turn 2% too large, negated and zero. No checker
is told about scales, noise or domains. Exits 1 if `check`, without a budget, gets a verdict wrong.
"""

import itertools
import statistics
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import differentiate, integrate, optimize

import gradconform

Function = Callable[[Any], Any]
FAULTS = (1.02, -1.0, 0.0)  # factors on one entry
PEER_TOLERANCE = 1e-4  # relative; SciPy leaves the threshold to its user
PEER_MARGIN = 10  # times the error that `differentiate` estimates


class Problem(NamedTuple):
    fn: Function
    gradient: Function
    point: tuple[float, ...]


def brown(x: Any) -> Any:
    return (x[0] - 1e6) ** 2 + (x[1] - 2e-6) ** 2 + (x[0] * x[1] - 2) ** 2


def powell(x: Any) -> Any:
    return (1e4 * x[0] * x[1] - 1) ** 2 + (np.exp(-x).sum() - 1.0001) ** 2


def arrhenius(x: Any) -> Any:
    return x[0] * np.exp(-x[1] / 2500)


def decay(x: Any) -> Any:
    return integrate.solve_ivp(lambda t, y: -x[0] * y, (0, 2), [x[1]], rtol=1e-9, atol=1e-12).y[0, -1]


def fixed_point(x: Any) -> Any:
    y = 0.0
    while abs((after := x[0] * np.cos(y) + x[1]) - y) > 1e-9:
        y = after
    return y


def rough(x: Any) -> Any:
    return optimize.rosen(x) + 1e-9 * np.sin(1e13 * x).sum()


def barrier(x: Any) -> Any:
    if (np.abs(x) >= 1).any():
        raise ValueError("outside the box")
    return -np.log(1 - x**2).sum()


FAMILIES = {
    "badly scaled": [
        Problem(brown, lambda x: 2 * (x - [1e6, 2e-6] + (x[0] * x[1] - 2) * x[::-1]), (9e5, 3e-6)),
        Problem(
            powell,
            lambda x: 2e4 * (1e4 * x[0] * x[1] - 1) * x[::-1] - 2 * (np.exp(-x).sum() - 1.0001) * np.exp(-x),
            (2e-5, 8.0),
        ),
        Problem(arrhenius, lambda x: arrhenius(x) * np.array([1 / x[0], -1 / 2500]), (1e13, 7e4)),
        Problem(lambda x: 1e8 + np.sin(x).sum(), np.cos, (0.3, 1.1, 2.0)),
    ],
    "noisy": [
        Problem(decay, lambda x: np.exp(-2 * x[0]) * np.array([-2 * x[1], 1]), (0.7, 2.0)),
        Problem(
            fixed_point,
            lambda x: np.array([np.cos(fixed_point(x)), 1]) / (1 + x[0] * np.sin(fixed_point(x))),
            (0.6, 0.2),
        ),
        Problem(rough, optimize.rosen_der, (0.8, 1.1, 1.3)),
        Problem(lambda x: float(np.sin(x.astype(np.float32)).sum()), np.cos, (0.3, 1.1, 2.0)),
    ],
    "constrained": [
        Problem(lambda x: (x * np.log(x)).sum(), lambda x: np.log(x) + 1, (1e-9, 0.2, 0.8)),
        Problem(barrier, lambda x: 2 * x / (1 - x**2), (0.999999, -0.3, 0.5)),
        Problem(lambda x: np.sqrt(x[1] - x[0]), lambda x: np.array([-0.5, 0.5]) / np.sqrt(x[1] - x[0]), (1.0, 1.0001)),
        Problem(lambda x: np.arccos(x).sum(), lambda x: -1 / np.sqrt(1 - x**2), (0.9999, 0.1)),
    ],
}


def by_check(fn: Function, gradient: Function, x: Any, budget: int | None = None) -> str:
    return gradconform.check(fn, x, gradient=gradient, budget=budget).status


def by_check_grad(fn: Function, gradient: Function, x: Any) -> str:
    error = optimize.check_grad(fn, gradient, x) / np.linalg.norm(gradient(x))
    return "inconclusive" if np.isnan(error) else "pass" if error <= PEER_TOLERANCE else "fail"


def by_differentiate(fn: Function, gradient: Function, x: Any, relative_step: float | None = None) -> str:
    steps = {} if relative_step is None else {"initial_step": relative_step * np.abs(x)}
    found = differentiate.jacobian(lambda points: np.apply_along_axis(fn, 0, points), x, **steps)
    allowed = PEER_TOLERANCE * np.abs(found.df)
    if (np.abs(gradient(x) - found.df) > allowed + PEER_MARGIN * found.error).any():
        return "fail"
    return "pass" if (found.error <= allowed).all() else "inconclusive"


CHECKERS: dict[str, Callable[..., str]] = {
    "`check`": by_check,
    "`check`, `budget=100`": partial(by_check, budget=100),
    "`check_grad`": by_check_grad,
    "`differentiate`": by_differentiate,
    "`differentiate`, first step 1%": partial(by_differentiate, relative_step=0.01),
}


def gradients(problem: Problem) -> Iterator[tuple[bool, Function]]:
    """Each with whether it is right."""
    yield True, problem.gradient
    entries = np.arange(len(problem.point))
    for entry, factor in itertools.product(entries, FAULTS):
        yield False, partial(lambda scale, x: scale * problem.gradient(x), np.where(entries == entry, factor, 1.0))


def judged(checker: Callable[..., str], problem: Problem, gradient: Function) -> tuple[str, int]:
    """The status and the calls of the function. A checker that steps outside the domain and stops has no verdict."""
    calls, status = itertools.count(), "inconclusive"

    def counted(x: Any) -> Any:
        next(calls)
        return problem.fn(x)

    with suppress(ValueError):
        status = checker(counted, gradient, np.array(problem.point))
    return status, next(calls)


def main() -> int:
    warnings.simplefilter("ignore", RuntimeWarning)
    print("| functions | checker | faults: caught, passed, undecided | right: passed, alarms, undecided | calls |")
    print("|---|---|---|---|---|")
    wrong = 0
    for (family, problems), (name, checker) in itertools.product(FAMILIES.items(), CHECKERS.items()):
        runs = [(is_right, *judged(checker, one, slope)) for one in problems for is_right, slope in gradients(one)]
        tally = Counter(run[:2] for run in runs)
        faults = ", ".join(str(tally[False, status]) for status in ("fail", "pass", "inconclusive"))
        right = ", ".join(str(tally[True, status]) for status in ("pass", "fail", "inconclusive"))
        calls = (statistics.median(run[2] for run in runs if run[0] == is_right) for is_right in (True, False))
        print(f"| {family} | {name} | {faults} | {right} | {' / '.join(f'{count:.0f}' for count in calls)} |")
        wrong += (tally[False, "pass"] + tally[True, "fail"]) * (checker is by_check)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
