"""What pytest's marks say about a case. They are read as plain data, so pytest need not be installed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import product
from typing import Any, NamedTuple

from gradconform.core.errors import UsageError
from gradconform.core.results import Result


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
    while type(value).__name__ == "MarkDecorator" and value.args:
        marks.insert(0, Mark(value.name, value.args[:-1], value.kwargs))
        value = value.args[-1]
    return value, marks


def marks_on(function: Any) -> list[Mark]:
    """The marks that decorate a function."""
    return marks_in(getattr(function, "pytestmark", ()))


def marks_in(value: Any) -> list[Mark]:
    """The marks in the value of a `pytestmark`, which is one or several."""
    return [Mark(mark.name, mark.args, mark.kwargs) for mark in (value if isinstance(value, list | tuple) else [value])]


def read_marks(marks: Iterable[Mark]) -> Marked:
    """Whether the marks skip the case, or expect it to fail."""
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
                xfails.append(Xfail(reason, bool(kwargs.get("strict")), _exception_names(kwargs.get("raises"))))
    return Marked(next(iter(skips), ""), next(iter(xfails), None), tuple(ignored))


def parametrized_names(marks: Iterable[Mark]) -> set[str]:
    """The parameters that the `parametrize` marks give values to."""
    return {name for mark in marks if mark.name == "parametrize" for name in _Table(*mark.args, **mark.kwargs).names}


def variants(marks: Iterable[Mark]) -> list[Variant]:
    """Every combination, named as pytest names it. Without a `parametrize` mark there is one, with no name."""
    tables = [_Table(*mark.args, **mark.kwargs).rows() for mark in marks if mark.name == "parametrize"]
    return [
        Variant(
            "-".join(row.name for row in rows),
            {name: value for row in rows for name, value in row.values.items()},
            tuple(mark for row in rows for mark in row.marks),
        )
        for rows in product(*tables)
    ]


class _Table:
    """The arguments of one `parametrize` mark."""

    def __init__(self, argnames: Any, argvalues: Any, indirect: Any = False, ids: Any = None, scope: Any = None):
        is_text = isinstance(argnames, str)
        self.names = [name.strip() for name in argnames.split(",") if name.strip()] if is_text else list(argnames)
        self._is_single = is_text and len(self.names) == 1 and "," not in argnames
        self._values, self._ids = argvalues, ids
        self._indirect = self.names if indirect is True else indirect or ()

    def rows(self) -> list[Variant]:
        given = [] if self._ids is None or callable(self._ids) else iter(self._ids)
        rows = [self._row(at, row, next(iter(given), None)) for at, row in enumerate(self._values)]
        uses, used = Counter(row.name for row in rows), Counter[str]()
        for at, row in enumerate(rows):
            if uses[row.name] > 1:
                name = f"{row.name}{'_' * row.name[-1:].isdigit()}{used[row.name]}"
                rows[at], used[row.name] = Variant(name, row.values, row.marks), used[row.name] + 1
        return rows or [Variant("NOTSET", marks=(Mark("skip", ("its parametrize mark has no values",), {}),))]

    def _row(self, position: int, row: Any, name: Any) -> Variant:
        marks: Sequence[Mark] = ()
        if type(row).__name__ == "ParameterSet":
            row, marks, name = row.values, marks_in(row.marks), name if row.id is None else row.id
        elif self._is_single:
            row = (row,)
        if not isinstance(row, Sequence) or len(row) != len(self.names):
            raise UsageError(f"parametrize: row {position} must have one value for each of {', '.join(self.names)}")
        values = dict(zip(self.names, row, strict=True))
        parts = (self._name_of(value) or f"{key}{position}" for key, value in values.items())
        direct = {key: value for key, value in values.items() if key not in self._indirect}
        return Variant("-".join(parts) if name is None else _plain_name(name), direct, tuple(marks))

    def _name_of(self, value: Any) -> str:
        chosen = self._ids(value) if callable(self._ids) else None
        return _plain_name(value if chosen is None else chosen)


def _plain_name(value: Any) -> str:
    if isinstance(value, str):
        return value.encode("unicode_escape").decode("ascii")
    if value is None or isinstance(value, Enum | int | float | complex):
        return str(value)
    name = getattr(value, "__name__", "")
    return name if isinstance(name, str) else ""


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
