"""One function with the hand-written derivatives of it, as a case that the engine can judge."""

import re
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial, wraps
from numbers import Number
from typing import Any, TypeVar

import numpy as np

from gradconform.backends.by_hand import Linear, Product, offer
from gradconform.backends.nested import dotted, is_floating, tree_of
from gradconform.core.binding import frames
from gradconform.core.binding.arguments import argument_names
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import REVERSE, Claim, Refuted, amended
from gradconform.core.contract.results import Finding, Result
from gradconform.core.protocols.backend import Backend
from gradconform.diagnose.words import REPLACED
from gradconform.run.by_hand import forms
from gradconform.run.by_hand.forms import Parts, Side, WrongForm

T = TypeVar("T")
Function = Callable[..., Any]
FIRST_ORDER_KINDS = ("wrong-gradient", "zeroed-gradient", "nonfinite-gradient", "wrong-tangent")
TITLES = {
    "gradient": "gradient",
    "jacobian": "Jacobian",
    "hessian": "Hessian",
    "hessp": "Hessian product",
    "vjp": "adjoint",
    "jvp": "tangent",
}


class Stage:
    def __init__(self, case: Case, backend: Backend, name: str) -> None:
        """`name` is that of the option whose derivative is judged. `jvp=` is judged beside it."""
        self._options, self._backend, self._name, self._title = case.options, backend, name, TITLES[name]
        self._is_second = name in ("hessian", "hessp")
        self._derivative: Any = getattr(case.options, name)
        self._wrong_forms: list[Finding] = []

        @wraps(case.build)
        def build(*arguments: Any) -> Any:
            built = case.build(*arguments)
            if not (isinstance(built, tuple) and len(built) > 1 and isinstance(built[1], tuple | list)):
                return built  # The case itself says what is wrong with that.
            return self._offering(built[0]), _with_arrays_first(built[1], backend), *built[2:]

        self.case = replace(case, build=build)

    def reworded(self, result: Result) -> Result:
        """The engine's result, in terms of what the user has written."""
        # A product may have a wrong form in our float64 calls alone, and has then been judged in the caller's types.
        why = result.not_checked.get("forward", result.reason)
        tangents = [one for one in self._wrong_forms if one.kind == "wrong-tangent" and one.message in why]
        if wrong := self._wrong_forms if result.status == "error" else tangents:
            result = amended(result, [Refuted(Claim(REVERSE), wrong[0])])
        gaps = {probe: why for probe, why in result.not_checked.items() if why != forms.NO_FORWARD_MODE}
        return replace(result, findings=tuple(map(self._finding, result.findings)), not_checked=gaps)

    def _offering(self, fn: Function) -> Function:
        first = argument_names(fn, 1)[0]

        @wraps(fn)
        def offering(*args: Any, **kwargs: Any) -> Any:
            x = partial(Side, args[0], self._backend, first)
            value, given = self._evaluated(fn, x, args, kwargs)
            offer(lambda: self._noting(lambda: self._linear(given, x(), y, args, kwargs), "wrong-gradient"))
            y = Side(value, self._backend, "output")
            if self._name == "gradient" and y.leaves and y.whole.size != 1:
                raise UsageError(
                    f"gradient= is for a function that returns one number, not shape {y.whole.shape}; use jacobian="
                )
            return value

        return offering

    def _evaluated(self, fn: Function, x: Callable[[], Side], args: Any, kwargs: Any) -> tuple[Any, Callable[[], Any]]:
        """The value, and what gives the derivative's own result."""
        gradient, derivative = (
            self._options.gradient,
            partial(self._derivative, *args, **kwargs) if callable(self._derivative) else None,
        )
        if self._is_second:
            given = gradient(*args, **kwargs) if callable(gradient) else _pair(fn(*args, **kwargs))[1]
            parts = (side := x()).read(given, "gradient")
            by_name = {dotted(leaf.path): part for leaf, part in zip(side.leaves, parts, strict=True)}
            return parts[0] if side.is_single else by_name, derivative or object
        if derivative is None:  # A copy, since the next call may write into the same arrays.
            value, given = _pair(fn(*args, **kwargs))
            tree = tree_of(given, self._backend, self._backend.owns)
            given = tree.build(_copied(leaf.value, self._backend) for leaf in tree.leaves)[0]
            return _as_value(copy(value) if isinstance(value, np.ndarray) else value, self._name), lambda: given
        return _as_value(fn(*args, **kwargs), self._name), derivative

    def _linear(self, given: Callable[[], Any], x: Side, y: Side, args: Any, kwargs: Any) -> Linear:
        def product(fn: Any, seed: Side, result: Side, name: str) -> Product:
            def read(parts: Parts) -> Parts:
                return result.read(fn(args[0], seed.made(parts), *args[1:], **kwargs), TITLES[name])

            return lambda parts: self._noting(
                partial(read, parts), "wrong-tangent" if name == "jvp" else "wrong-gradient"
            )

        if self._name == "gradient":
            linear = forms.of_gradient(given(), x)
        elif self._name in ("jacobian", "hessian"):
            linear = forms.of_matrix(given(), x, y, self._title, self._backend)
        elif self._name == "hessp":  # A true Hessian is symmetric, so its product serves on both sides.
            linear = Linear(*[product(self._derivative, x, x, "hessp")] * 2)
        else:
            pull = (
                product(self._derivative, y, x, "vjp") if self._name == "vjp" else forms.lacking(forms.NO_REVERSE_MODE)
            )
            linear = Linear(pull, forms.lacking(forms.NO_FORWARD_MODE))
        return linear._replace(push=product(self._options.jvp, x, y, "jvp")) if self._options.jvp else linear

    def _noting(self, read: Callable[[], T], kind: Any) -> T:
        try:
            return read()
        except WrongForm as wrong:
            self._wrong_forms.append(Finding(kind=kind, message=str(wrong)))
            raise

    def _finding(self, finding: Finding) -> Finding:
        jvp = self._options.jvp
        labels = {"reverse mode": f"{self._name}=", "forward mode": "jvp=" if jvp else "its matvec"}
        is_of_jvp = jvp is not None and "forward mode" in finding.message.lower()
        is_of_jvp = is_of_jvp or (jvp is not None and finding.kind == "wrong-tangent")
        finding = replace(
            finding,
            message=re.sub(r"\b([Tt]he|[Nn]o) gradient\b", rf"\1 {self._title}", finding.message)
            .replace("A pullback gives a wrong gradient", f"The {self._title} is wrong")
            .replace("Forward mode is", "The tangent model is" if jvp else "Forward mode is")
            .replace("in reverse mode", f"in the {self._title}" if jvp else "in reverse mode")
            .replace("another forward pass has run", "the function has been called at another input"),
            observed_by=labels.get(finding.observed_by, finding.observed_by),
            evidence={labels.get(by, by): number for by, number in finding.evidence.items() if not self._is_second},
            advice=finding.advice.replace(REPLACED, "").strip(),
        )
        if self._is_second:
            kind = "wrong-second-order" if finding.kind in FIRST_ORDER_KINDS else finding.kind
            finding = replace(
                finding, kind=kind, output=finding.output and finding.output.replace("output", "gradient")
            )
        culprit = jvp if is_of_jvp else self._derivative
        if callable(culprit) and (place := frames.definition(culprit)):
            place = frames.past_decorators(place)
            finding = replace(finding, location=frames.label(place), code=frames.text(place) or None)
        return finding


def _with_arrays_first(args: Any, backend: Backend) -> tuple[Any, ...]:
    """As in SciPy's optimisers, numbers, lists of them and arrays of integers are made arrays of floats."""
    x = args[0] if args else None
    if _is_numbers(x) or (isinstance(x, np.ndarray) and x.dtype.kind in "iu"):
        x = np.asanyarray(x)
        x = x.astype(float) if x.dtype.kind in "iu" else x
    tree = tree_of(x, backend, lambda value: is_floating(backend, value) or type(value) in (float, complex))
    if not tree.leaves:
        given = type(args[0]).__name__ if args else "missing"
        raise UsageError(
            f"a hand-written derivative is for the first argument, which must hold floating arrays, and here is {given}"
        )
    if not tree.in_place and not all(backend.owns(leaf.value) for leaf in tree.leaves):
        x = tree.build(leaf.value if backend.owns(leaf.value) else np.array(leaf.value)[()] for leaf in tree.leaves)[0]
    return x, *args[1:]


def _is_numbers(value: Any) -> bool:
    return isinstance(value, Number) or (type(value) in (list, tuple) and bool(value) and all(map(_is_numbers, value)))


def _copied(array: Any, backend: Backend) -> Any:
    return copy(array) if isinstance(array, np.ndarray) else np.array(backend.to_numpy(array))


def _pair(returned: Any) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise UsageError(f"with gradient=True the function returns (value, gradient), not {type(returned).__name__}")
    return returned[0], returned[1]


def _as_value(value: Any, name: str) -> Any:
    """A matrix has a row for each entry of a list, as it has for an array."""
    if name == "gradient" and isinstance(value, tuple) and len(value) == 2:
        raise UsageError("the function returns a pair; if that is (value, gradient), write gradient=True")
    items = value if type(value) in (list, tuple) and name == "jacobian" else [value]
    is_alike = all(isinstance(item, np.ndarray) for item in items) and len(set(map(np.shape, items))) == 1
    is_table = hasattr(value, "to_numpy")  # as pandas has
    if not (_is_numbers(value) or is_alike or is_table):
        return value
    y = np.asarray(value)
    return y.astype(float) if y.dtype.kind in "iu" else y
