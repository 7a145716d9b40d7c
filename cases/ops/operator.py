"""How an operator is declared, and how a declaration becomes cases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradconform.cases.ops.points import ORDINARY, VECTOR, Point, Points
from gradconform.cases.ops.references import reference
from gradconform.cases.ops.vocabulary import definitions
from gradconform.cases.programs import NUMPY, Program
from gradconform.core.case import Case
from gradconform.core.options import Options

Frameworks = tuple[str, ...]

TORCH, JAX, AUTOGRAD = ("torch",), ("jax",), ("autograd",)
NUMPY_LIKE = JAX + AUTOGRAD
# For further shapes of a call that jax is checked on already. It would compile for each, at fifty times the cost.
EAGER = TORCH + AUTOGRAD
SCIPY_MODULES = ("special.", "stats.", "signal.", "ndimage.", "Rotation.")
# jax.numpy puts its functions under `jit` itself. These are not, and take up to seven times as long without it.
COMPOSED_IN_PYTHON = (*SCIPY_MODULES, "linalg.", "jax.nn.softmax", "jax.nn.log_softmax")
CHECKS = ("value", "forward", "second-order")  # an operator has no state for the history checks to find
# These points look for lost digits and overflow. Second differences are slow there, and a nearer point takes them.
FIRST_ORDER_ONLY = re.compile(r"small|tail|round|complex-outer|\w+-spread|(threshold|huge)(-negative)?")
ANY_LIBRARY = "*"
FUNCTION = re.compile(r"(?<![\w.])f(?=[(.])")


@dataclass(frozen=True)
class Calls:
    """Some ways to call an operator, each of which is checked at each of the points. `calls` makes these."""

    points: Points
    forms: tuple[str, ...]
    on: Frameworks | None
    exact: str | None
    order: int


def calls(points: Points, *forms: str, on: Frameworks | None = None, exact: str | None = None, order: int = 2) -> Calls:
    """Declare calls.

    Args:
        points: Where the operator has a derivative.
        *forms: Each is an argument list, or an expression in which `f` is the operator. The default is the plain call.
        on: The frameworks that spell the call this way, if not all do.
        exact: One entry of the result in mpmath's names, for an entrywise operator.
        order: Of the highest derivative that is checked.
    """
    return Calls(points, forms or (_plain(next(iter(points.values()))),), on, exact, order)


@dataclass(frozen=True)
class Operator:
    """One operator of the catalogue. `op` and `native` make these."""

    name: str
    calls: tuple[Calls, ...]
    paths: Mapping[str, str]  # where each library keeps it
    on: Frameworks | None

    def cases(self) -> Iterator[Case]:
        """One case for each form of call at each of its points."""
        usual = _shapes(self.calls[0].points)
        for group in self.calls:
            shapes = _shapes(group.points)
            for form in group.forms:
                for label, point in group.points.items():
                    parts = (
                        "" if form == _plain(point) else _slug(form, point),
                        f"shape={shapes}" if shapes != usual and ORDINARY in group.points else "",
                        "" if label == ORDINARY else label,
                    )
                    yield self._case(",".join(filter(None, parts)) or ORDINARY, group, form, label)

    def expression(self, form: str, library: str) -> str:
        """The call, as this library spells it."""
        path = self.paths.get(library) or self.paths.get(ANY_LIBRARY, self.name)
        return FUNCTION.sub(path, form) if FUNCTION.search(form) else f"{path}({form})"

    def _code(self, form: str, point: Point, library: str) -> str:
        expression = self.expression(form, library)
        decorator = "@jax.jit\n" * (library == "jax" and expression.startswith(COMPOSED_IN_PYTHON))
        return "\n\n\n".join(
            [*definitions(expression), f"{decorator}def fn({_plain(point)}):\n    return {expression}"]
        )

    def _case(self, variant: str, group: Calls, form: str, label: str) -> Case:
        point, on = group.points[label], group.on or self.on
        if group.on and self.on:
            on = tuple(name for name in group.on if name in self.on)
        code = partial(self._code, form, point)
        in_numpy = ANY_LIBRARY in self.paths and group.on != TORCH
        real_vectors = all(values.shape == VECTOR and np.isrealobj(values) for values in point.values())
        answers = reference(
            code(NUMPY) if in_numpy else None,
            group.exact if real_vectors else None,
            list(point),
            strict=label == "tail",
        )
        first_order = group.order == 1 or FIRST_ORDER_ONLY.fullmatch(label)
        return Case(
            id=f"ops/{self.name}/{variant}",
            build=Program(code, point),
            backends=on,
            options=Options(all_modes=True, checks=CHECKS[:-1] if first_order else CHECKS, reference=answers),
            role="conformance",
            summary=self.expression(form, on[0] if on and len(on) == 1 else NUMPY),
        )


def op(name: str, *groups: Calls, on: Frameworks | None = None, path: str = "", **paths: str) -> Operator:
    """An operator that NumPy or SciPy has, under its name there.

    Args:
        name: Such as "sum", "linalg.det" or "special.erf".
        *groups: Its calls.
        on: The frameworks that have it. The default is to try every backend.
        path: Where the libraries keep it, if that does not follow from the name.
        **paths: The same, for a framework that differs from the others.
    """
    path = path or (name if name.startswith(SCIPY_MODULES) else f"xp.{name}")
    return Operator(name, groups, {ANY_LIBRARY: path, **paths}, on)


def native(name: str, *groups: Calls, **paths: str) -> Operator:
    """An operator that only these frameworks have, each at the given path."""
    return Operator(name, groups, paths, tuple(paths))


def in_torch(name: str, *groups: Calls) -> Operator:
    """An operator of torch's own."""
    return native(name, *groups, torch=f"torch.{name}")


def layer(name: str, *groups: Calls, **paths: str) -> Operator:
    """An operator of `torch.nn.functional`, and of any other framework whose path is given."""
    return native(name, *groups, torch=f"F.{name}", **paths)


def linear(*operators: Operator) -> tuple[Operator, ...]:
    """The operators, with only the first call of each left on jax unless no other framework has them.

    jax transposes a linear operator itself, where the others have a rule written out for each argument.
    """

    def thinned(operator: Operator) -> Operator:
        first, *rest = operator.calls
        others = [replace(first, forms=first.forms[1:]), *rest]
        eager = [replace(one, on=tuple(name for name in one.on or EAGER if name in EAGER)) for one in others]
        return replace(operator, calls=(replace(first, forms=first.forms[:1]), *eager))

    return tuple(one if one.on == JAX else thinned(one) for one in operators)


def _plain(point: Point) -> str:
    return ", ".join(point)


def _shapes(points: Points) -> str:
    point = next(iter(points.values()))
    return "-by-".join("x".join(map(str, values.shape)) or "scalar" for values in point.values())


def _slug(form: str, point: Point) -> str:
    """The form without the plain arguments, and without the spaces and parentheses that `-k` would split at."""
    text = re.sub(rf"^{_plain(point)}, |(?<=^f)\({_plain(point)}\)", "", form)
    text = re.sub(r"array\(([^()]*)\)", r"\1", text)
    return re.sub(r"\b(xp|np|torch|jax|F|D)\.|['\" ]", "", text).translate(str.maketrans("()/", "[]:"))
