"""What pytest's marks say about a case. They are read as plain data, so pytest need not be installed."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from gradconform.core.contract.results import Result


class Mark(NamedTuple):
    """One of pytest's marks, with its arguments."""

    name: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class Xfail:
    """An `xfail` mark whose condition holds."""

    reason: str
    strict: bool
    raises: frozenset[str] | None  # the names of the exceptions that it allows, with those of their subclasses

    def allows(self, result: Result) -> bool:
        """Whether the mark covers this failure. A finding counts as an AssertionError."""
        if self.raises is None:
            return True
        return (result.reason.partition(":")[0] if result.status == "error" else "AssertionError") in self.raises


@dataclass(frozen=True)
class Marked:
    """What the marks on a case come to."""

    skip: str = ""  # why the case is not to be run
    xfail: Xfail | None = None
    ignored: tuple[str, ...] = ()  # the marks that could change its result, and that only pytest can honour


@dataclass(frozen=True)
class Variant:
    """One combination of the values of a case's `parametrize` marks."""

    name: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    marks: tuple[Mark, ...] = ()


def unwrap_marks(value: Any) -> tuple[Any, list[Mark]]:
    """What marks were applied to, and the marks, the nearest first. A mark takes a case as one more argument."""
    marks: list[Mark] = []
    while is_from_pytest(value, "MarkDecorator") and value.args:
        marks.insert(0, Mark(value.name, value.args[:-1], value.kwargs))
        value = value.args[-1]
    return value, marks


def marks_on(function: Any) -> list[Mark]:
    """The marks that decorate a function."""
    return marks_in(getattr(function, "pytestmark", ()))


def marks_in(value: Any) -> list[Mark]:
    """The marks in the value of a `pytestmark`, which is one or several."""
    return [Mark(mark.name, mark.args, mark.kwargs) for mark in (value if isinstance(value, list | tuple) else [value])]


def read_marks(marks: Iterable[Mark], *, is_strict: bool = False) -> Marked:
    """Whether the marks skip the case, or expect it to fail. `is_strict` is the default for `xfail`."""
    skips, xfails, ignored = [], [], []
    for name, args, kwargs in marks:
        conditions = (kwargs["condition"],) if "condition" in kwargs else args
        reason = str(kwargs.get("reason") or (args[0] if name == "skip" and args else f"it has the mark {name}"))
        if name == "usefixtures" or (name in ("skipif", "xfail") and any(type(one) is str for one in conditions)):
            ignored.append(name if name == "usefixtures" else f"{name}, whose condition is a string")
        elif name == "skip":
            skips.append(reason)
        elif name in ("skipif", "xfail") and (not conditions or any(conditions)):
            if name == "skipif" or not kwargs.get("run", True):
                skips.append(reason)
            else:
                xfails.append(
                    Xfail(reason, bool(kwargs.get("strict", is_strict)), _exception_names(kwargs.get("raises")))
                )
    return Marked(next(iter(skips), ""), next(iter(xfails), None), tuple(ignored))


def parametrized_names(marks: Iterable[Mark]) -> set[str]:
    """The parameters that the `parametrize` marks give values to."""
    return {name for mark in marks if mark.name == "parametrize" for name in _names(*mark.args, **mark.kwargs)[0]}


def indirect_names(marks: Iterable[Mark]) -> set[str]:
    """Those of them whose values go to a fixture."""
    return {name for mark in marks if mark.name == "parametrize" for name in _names(*mark.args, **mark.kwargs)[1]}


def is_from_pytest(value: Any, *path: str) -> bool:
    """Whether the value is of the class at this path in pytest, without importing that."""
    pytest: Any = sys.modules.get("pytest")
    return pytest is not None and issubclass(type(value), reduce(getattr, path, pytest))


def _names(argnames: Any, argvalues: Any, indirect: Any = False, *_: Any, **__: Any) -> tuple[list[str], list[str]]:
    names = argnames.replace(",", " ").split() if isinstance(argnames, str) else list(argnames)
    return names, names if indirect is True else list(indirect or ())


def _exception_names(raises: Any) -> frozenset[str] | None:
    if raises is None:
        return None
    pending, names = (
        [one for one in (raises if isinstance(raises, tuple) else [raises]) if isinstance(one, type)],
        set(),
    )
    while pending:
        names.add((kind := pending.pop()).__name__)
        pending += type.__subclasses__(kind)
    return frozenset(names)
