"""How an operator is declared, and how a declaration becomes cases."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gradconform.cases.ops.points import ORDINARY, VECTOR, Point, Points
from gradconform.cases.ops.references import reference
from gradconform.cases.ops.vocabulary import definitions
from gradconform.cases.programs import NUMPY, Program, Secondary, spelling_of
from gradconform.core.contract.case import Case
from gradconform.core.contract.options import Options
from gradconform.profiles import PROFILES, Spelling

# A dialect is a set of conventions for names and arguments. Each profile says which ones its framework speaks.
Dialects = tuple[str, ...]  # any one of these will do

NUMPY_LIKE = (NUMPY,)
TORCH, JAX, AUTOGRAD = ("torch",), ("jax",), ("autograd",)
SCIPY_MODULES = ("special.", "stats.", "signal.", "ndimage.", "Rotation.")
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
    on: Dialects | None
    exact: str | None
    order: int
    secondary: bool
    unique: bool


def calls(
    points: Points,
    *forms: str,
    on: Dialects | None = None,
    exact: str | None = None,
    order: int = 2,
    secondary: bool = False,
    unique: bool = True,
) -> Calls:
    """Declare calls.

    Args:
        points: Where the operator has a derivative.
        *forms: Each is an argument list, or an expression in which `f` is the operator. The default is the plain call.
        on: The dialects in which the call is written this way, if not all.
        exact: One entry of the result in mpmath's names, for an entrywise operator.
        order: Of the highest derivative that is checked.
        secondary: Whether these are only further shapes or arguments of calls that are checked already.
        unique: False if the definition leaves a sign or an order open, so that the value is not held to NumPy's.
    """
    return Calls(points, forms or (_plain(next(iter(points.values()))),), on, exact, order, secondary, unique)


@dataclass(frozen=True)
class Operator:
    """One operator of the catalogue. `op` and `native` make these."""

    name: str
    calls: tuple[Calls, ...]
    paths: Mapping[str, str]  # where each dialect keeps it
    on: Dialects | None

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

    def path(self, library: str) -> str:
        """Where this library keeps the operator."""
        spelling = spelling_of(library)
        known = (self.paths.get(dialect) for dialect in (*spelling.dialects, ANY_LIBRARY))
        return spelling.operators.get(self.name) or next(filter(None, (*known, *self.paths.values())))

    def expression(self, form: str, library: str) -> str:
        """The call, as this library spells it."""
        path = self.path(library)
        return FUNCTION.sub(path, form) if FUNCTION.search(form) else f"{path}({form})"

    def _code(self, form: str, point: Point, library: str) -> str:
        expression = self.expression(form, library)
        decorator = spelling_of(library).decorator(expression)
        return "\n\n\n".join(
            [*definitions(expression), f"{decorator}def fn({_plain(point)}):\n    return {expression}"]
        )

    def _frameworks(self, group: Calls) -> tuple[str, ...] | None:
        """Those whose profiles admit these calls, or None if every backend may try them."""

        def admits(spelling: Spelling) -> bool:
            needs = filter(None, (None if spelling.tries_all else self.on, group.on))
            return self.name not in spelling.omits and all({*one} & {*spelling.dialects} for one in needs)

        admitted = tuple(name for name, profile in PROFILES.items() if admits(profile.spelling))
        return admitted if self.on or group.on or len(admitted) < len(PROFILES) else None

    def _case(self, variant: str, group: Calls, form: str, label: str) -> Case:
        point, on = group.points[label], self._frameworks(group)
        code = partial(self._code, form, point)
        in_numpy = ANY_LIBRARY in self.paths and group.on != TORCH
        real_vectors = all(values.shape == VECTOR and np.isrealobj(values) for values in point.values())
        answers = reference(
            code(NUMPY) if in_numpy and group.unique else None,
            group.exact if real_vectors else None,
            list(point),
            strict=label == "tail",
        )
        first_order = group.order == 1 or FIRST_ORDER_ONLY.fullmatch(label)
        return (Secondary if group.secondary else Case)(
            id=f"ops/{self.name}/{variant}",
            build=Program(code, point, lambda library: [self.path(library)], self.name),
            backends=on,
            options=Options(
                all_modes=True, symmetric=(), checks=CHECKS[:-1] if first_order else CHECKS, reference=answers
            ),
            role="conformance",
            summary=self.expression(form, on[0] if on and not in_numpy else NUMPY),
        )


def op(name: str, *groups: Calls, on: Dialects | None = None, path: str = "", **paths: str) -> Operator:
    """An operator that NumPy or SciPy has, under its name there.

    Args:
        name: Such as "sum", "linalg.det" or "special.erf".
        *groups: Its calls.
        on: The dialects that have it. The default is to try every backend.
        path: Where the libraries keep it, if that does not follow from the name.
        **paths: The same, by dialect, for an operator that `on` keeps to it. Other spellings belong in a profile.
    """
    path = path or (name if name.startswith(SCIPY_MODULES) else f"xp.{name}")
    return Operator(name, groups, {ANY_LIBRARY: path, **paths}, on)


def native(name: str, *groups: Calls, **paths: str) -> Operator:
    """An operator that only these dialects have, each at the given path."""
    return Operator(name, groups, paths, tuple(paths))


def in_torch(name: str, *groups: Calls) -> Operator:
    """An operator of torch's own."""
    return native(name, *groups, torch=f"torch.{name}")


def layer(name: str, *groups: Calls, **paths: str) -> Operator:
    """An operator of `torch.nn.functional`, and of any other dialect whose path is given."""
    return native(name, *groups, torch=f"F.{name}", **paths)


def linear(*operators: Operator) -> tuple[Operator, ...]:
    """The operators, with every call but the first of each marked as secondary.

    A framework that compiles transposes a linear operator itself, where the others have a rule written out for each
    argument. An operator of jax's own dialect is left as it is, since no other framework would take its calls.
    """

    def marked(operator: Operator) -> Operator:
        first, *rest = operator.calls
        others = [replace(one, secondary=True) for one in (replace(first, forms=first.forms[1:]), *rest)]
        return replace(operator, calls=(replace(first, forms=first.forms[:1]), *others))

    return tuple(one if one.on == JAX else marked(one) for one in operators)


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
