"""Independent answers: values from NumPy or SciPy, and derivatives of entrywise operators from mpmath."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradconform.cases.ops.points import Values
from gradconform.cases.programs import NUMPY, function
from gradconform.core.contract.options import Reference

DIGITS = 80
STEP = "1e-30"  # relative. A central difference then keeps 50 digits
# Below this a number is not compared. Formulas such as 1 - tanh(x)**2 are off by an ulp of 1, which from here down
# exceeds the relative tolerance, and which harms nobody. The `tail` variants show those errors apart.
NEGLIGIBLE = 1e-8


def reference(numpy_code: str | None, exact: str | None, names: Sequence[str], *, strict: bool) -> Reference:
    """The reference for one call.

    Args:
        numpy_code: The call in NumPy or SciPy, if they have it.
        exact: One entry of the result in mpmath's names, if the operator is entrywise.
        names: The arguments.
        strict: Whether to compare negligible numbers too.
    """
    least = 0.0 if strict else NEGLIGIBLE
    if exact is None:
        return Reference(value=partial(_numpy_value, numpy_code) if numpy_code else None)
    formula = partial(_formula, exact, names)
    compute = partial(_numpy_value, numpy_code) if numpy_code else partial(_exact_value, formula)

    def value(*arguments: Values) -> Values | None:
        values = compute(*arguments)
        return None if values is None else _known(values, least)

    return Reference(value=value, jacobian=partial(_jacobian, formula, least))


def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(f"the ops suite needs {package}: pip install {package}") from error


def _numpy_value(code: str, *arguments: Values) -> Any:
    _require("scipy")
    try:
        return function(code, NUMPY)(*arguments)
    except (AttributeError, TypeError):  # this release lacks the function or the keyword
        return None


def _formula(exact: str, names: Sequence[str], *entries: Any) -> Any:
    mpmath = _require("mpmath")
    return mpmath.re(eval(exact, {**vars(mpmath), **dict(zip(names, entries, strict=True))}))


def _exact_value(formula: Callable[..., Any], *arguments: Values) -> list[float]:
    mpmath = _require("mpmath")
    with mpmath.workdps(DIGITS):
        return [float(formula(*map(mpmath.mpf, entries))) for entries in zip(*arguments, strict=True)]


def _jacobian(formula: Callable[..., Any], least: float, *arguments: Values) -> Values:
    mpmath = _require("mpmath")

    def slope(entries: Sequence[float], i: int) -> float:
        point = [mpmath.mpf(entry) for entry in entries]
        step = mpmath.mpf(STEP) * (abs(point[i]) or 1)
        return float(mpmath.diff(lambda t: formula(*point[:i], t, *point[i + 1 :]), point[i], h=step))

    with mpmath.workdps(DIGITS):
        slopes = [[slope(entries, i) for entries in zip(*arguments, strict=True)] for i in range(len(arguments))]
    return np.hstack([np.diag(_known(column, least)) for column in slopes])


def _known(numbers: Sequence[float], least: float) -> Values:
    """NaN, which means unknown, for what is negligible or beyond the range of a float."""
    return np.where(np.isfinite(numbers) & (np.abs(numbers) >= least), numbers, np.nan)
