"""Checking derivatives that the user has written. A Hessian is checked as the Jacobian of the gradient."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from types import SimpleNamespace
from typing import Any

import numpy as np

from gradconform.backends.by_hand import NO_FORWARD_MODE, Jacobian, WrongForm, as_numbers, offer
from gradconform.core.binding import frames
from gradconform.core.binding.door import CallCounter
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import REVERSE, Claim, Refuted, amended
from gradconform.core.contract.results import Finding, Result
from gradconform.diagnose.words import REPLACED

Function = Callable[..., Any]
Judge = Callable[[Case, CallCounter], Result]
NOT_APPLICABLE = ("second-order", "batched", "layouts")
FIRST_ORDER_KINDS = ("wrong-gradient", "zeroed-gradient", "nonfinite-gradient", "wrong-tangent")
TITLES = {"gradient": "gradient", "jacobian": "Jacobian", "hessian": "Hessian", "hessp": "Hessian product"}


def judge(case: Case, counter: CallCounter, run: Judge) -> Result:
    """The result for the gradient or the Jacobian, and if that passes, for each form of the Hessian."""
    options = case.options
    checks = tuple(name for name in case.checks if name not in NOT_APPLICABLE)
    case = replace(case, options=replace(options, wrt=(0,), checks=checks))
    result = _Stage(case, "gradient" if options.jacobian is None else "jacobian").judge(counter, run)
    # Unless one function gives both, calls of the gradient are not calls of the function.
    later = counter if options.gradient is True else replace(counter)
    for name in (name for name in ("hessian", "hessp") if getattr(options, name) is not None):
        if result.status != "pass":
            break
        plain = replace(case.options, reference=None, surrogate=None, order=None, checks=checks)
        second = _Stage(replace(case, options=plain), name).judge(later, run)
        result = replace(  # The verdict is that of the last stage, since those before it have passed.
            second,
            reason=second.reason and f"The gradient is confirmed, and {name}= is not. {second.reason}",
            checked=(*result.checked, *[name] * (second.status in ("pass", "fail"))),
            not_checked=result.not_checked,
            resolution=result.resolution,
            notes=result.notes,
            seconds=result.seconds + second.seconds,
            calls=counter.count,
        )
    return result


class _Stage:
    """One function, with the option that gives its derivative."""

    def __init__(self, case: Case, name: str) -> None:
        self._case, self._name, self._title = case, name, TITLES[name]
        self._is_second = name in ("hessian", "hessp")
        self._derivative: Any = getattr(case.options, name)
        self._wrong_forms: list[str] = []

    def judge(self, counter: CallCounter, run: Judge) -> Result:
        def build(*arguments: Any) -> Any:
            built = self._case.build(*arguments)
            if not (isinstance(built, tuple) and len(built) > 1 and isinstance(built[1], tuple | list)):
                return built  # The case itself says what is wrong with that.
            return self._offering(built[0]), _with_array_first(built[1]), *built[2:]

        result = run(replace(self._case, build=wraps(self._case.build)(build)), counter)
        if self._wrong_forms and result.status == "error":
            misshapen = Finding(kind="wrong-gradient", message=self._wrong_forms[0])
            result = amended(result, [Refuted(Claim(REVERSE), misshapen)])
        gaps = {probe: why for probe, why in result.not_checked.items() if why != NO_FORWARD_MODE}
        return replace(result, findings=tuple(map(self._reworded, result.findings)), not_checked=gaps)

    def _offering(self, fn: Function) -> Function:
        options = self._case.options

        def evaluate(*args: Any, **kwargs: Any) -> tuple[Any, Callable[[], Any]]:
            # A gradient is copied, since the next call may write into the same array.
            gradient = options.gradient
            if self._is_second:
                value = copy(gradient(*args, **kwargs) if callable(gradient) else _pair(fn(*args, **kwargs))[1])
            elif gradient is True:
                value, returned = map(copy, _pair(fn(*args, **kwargs)))
                return value, lambda: returned
            else:
                value = fn(*args, **kwargs)
            if self._name == "hessp":
                return value, lambda: self._operator(args, kwargs)
            return value, lambda: self._derivative(*args, **kwargs)

        @wraps(fn)
        def offering(*args: Any, **kwargs: Any) -> Any:
            value, derivative = evaluate(*args, **kwargs)
            y = _as_value(value, self._name)

            def jacobian() -> Jacobian:
                try:
                    return Jacobian(derivative(), args[0], y, self._title)
                except WrongForm as wrong:
                    self._wrong_forms.append(str(wrong))
                    raise

            offer(jacobian)
            return y

        return offering

    def _operator(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A true Hessian is symmetric, so its product serves on both sides."""
        x, *rest = args

        def product(vector: Any) -> Any:
            try:
                result = as_numbers(
                    self._derivative(x, vector.reshape(x.shape).copy(), *rest, **kwargs), x, self._title
                )
                if result.shape != x.shape:
                    raise WrongForm(f"The {self._title} has shape {result.shape}, but it must have shape {x.shape}.")
            except WrongForm as wrong:
                self._wrong_forms.append(str(wrong))
                raise
            return result

        return SimpleNamespace(shape=(x.size, x.size), matvec=product, rmatvec=product)

    def _reworded(self, finding: Finding) -> Finding:
        labels = {"reverse mode": f"{self._name}=", "forward mode": "its matvec"}
        finding = replace(
            finding,
            message=re.sub(r"\b([Tt]he|[Nn]o) gradient\b", rf"\1 {self._title}", finding.message)
            .replace("A pullback gives a wrong gradient", f"The {self._title} is wrong")
            .replace("another forward pass has run", "the function has been called at another input"),
            observed_by=labels.get(finding.observed_by, finding.observed_by),
            evidence={labels.get(by, by): number for by, number in finding.evidence.items() if not self._is_second},
            advice=finding.advice.replace(REPLACED, ""),
        )
        if self._is_second:
            kind = "wrong-second-order" if finding.kind in FIRST_ORDER_KINDS else finding.kind
            finding = replace(
                finding, kind=kind, output=finding.output and finding.output.replace("output", "gradient")
            )
        if callable(self._derivative) and (place := frames.definition(self._derivative)):
            place = frames.past_decorators(place)
            finding = replace(finding, location=frames.label(place), code=frames.text(place) or None)
        return finding


def _with_array_first(args: Any) -> tuple[Any, ...]:
    """As SciPy's optimisers do, a list, a number or an array of integers is made an array of floats."""
    x = np.asanyarray(
        args[0] if args and isinstance(args[0], np.ndarray | np.generic | list | tuple | int | float) else ""
    )
    if x.dtype.kind not in "iufc":
        given = type(args[0]).__name__ if args else "missing"
        raise UsageError(f"a hand-written derivative is for the first argument, a NumPy array, which here is {given}")
    return x if x.dtype.kind in "fc" else x.astype(float), *args[1:]


def _pair(returned: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise UsageError(f"with gradient=True the function returns (value, gradient), not {type(returned).__name__}")
    return returned[0], returned[1]


def _as_value(value: Any, name: str) -> Any:
    if name == "gradient" and isinstance(value, tuple) and len(value) == 2:
        raise UsageError("the function returns a pair; if that is (value, gradient), write gradient=True")
    y = np.asarray(value)
    if name == "gradient" and y.size != 1:
        raise UsageError(f"gradient= is for a function that returns one number, not shape {y.shape}; use jacobian=")
    return y.astype(float) if y.dtype.kind in "iu" else y
