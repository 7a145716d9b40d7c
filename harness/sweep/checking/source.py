"""The Python source that makes a call's arguments again."""

import copyreg
import inspect
import keyword
import math
import pkgutil
import re
import sys
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.backends.calls import Calls
from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import Refusal
from gradconform.sweep.contents import SCALARS

WIDTH = 110
MOST_DEPTH = 16  # Beyond this an object holds itself.
NEW_OBJECT = vars(copyreg)["__newobj__"]
RESTORED = '''def restored(kind, attributes, set_up=None):
    """An object as it was at the call."""
    value = kind.__new__(kind)
    if set_up:
        set_up(value)
    for name, attribute in attributes.items():
        object.__setattr__(value, name, attribute)
    return value'''


def literal(values: NDArray[Any], indent: int) -> str:
    """The values of an array, to the last digit of their type."""
    if not values.size:
        return f"np.zeros({values.shape})"
    options: dict[str, Any] = {"separator": ", ", "threshold": sys.maxsize, "floatmode": "unique", "legacy": False}
    text = np.array2string(values, max_line_width=WIDTH, prefix=" " * indent, **options)
    return re.sub(r"\b(inf|nan)\b", r"np.\1", re.sub(r"\n\n+", "\n", text))


class Source:
    """Expressions for values, and the imports and helpers that they need."""

    def __init__(self, framework: Calls, taken: Iterable[str]) -> None:
        self.imports: dict[str, str] = {}  # by name, the module that it comes from
        self.helpers: set[str] = set()
        self.variables: dict[int, str] = {}  # by the id of each array
        self._framework, self._taken = framework, set(taken)

    def variable(self, array: Any, path: str) -> str:
        """A new name for the array."""
        name = re.sub(r"\W+", "_", path.removeprefix("self.")).strip("_")
        name = name if name.isidentifier() else f"values_{len(self.variables)}"
        while name in self._taken or name in self.imports or keyword.iskeyword(name):
            name += "_"
        self._taken.add(name)
        self.variables[id(array)] = name
        return name

    def imported(self, module: str, attribute: str) -> str:
        if module == "builtins" or module == self._framework.name:
            return attribute if module == "builtins" else f"{module}.{attribute}"
        head = attribute.partition(".")[0]
        if head in self._taken or self.imports.setdefault(head, module) != module:
            raise Refusal(f"two things are called {head}")
        return attribute

    def of(self, value: Any, depth: int = 0) -> str:
        """Raises a Refusal if it takes a pickle to make the value."""
        kind = type(value)

        def each(items: Iterable[Any]) -> str:
            return ", ".join(self.of(item, depth + 1) for item in items)

        if depth > MOST_DEPTH:
            raise Refusal("it is nested too deep")
        if id(value) in self.variables:
            return self.variables[id(value)]
        if kind in SCALARS:
            return f'float("{value}")' if kind is float and not math.isfinite(value) else repr(value)
        if isinstance(value, np.generic):
            return f"np.{value.dtype.name}({self.of(value.item())})"
        if kind in (list, tuple):
            return f"[{each(value)}]" if kind is list else f"({each(value)}{',' * (len(value) == 1)})"
        if kind in (dict, OrderedDict):
            text = "{" + ", ".join(f"{self.of(key)}: {self.of(one, depth + 1)}" for key, one in value.items()) + "}"
            return text if kind is dict else f"{self.of(kind)}({text})"
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return f"{self.of(kind)}({each(value)})"
        if isinstance(value, type) or inspect.isroutine(value):
            return self._by_name(value)
        return self._reduced(value, depth)

    def _by_name(self, value: Any) -> str:
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
        with suppress(ImportError, AttributeError, ValueError):
            if module and pkgutil.resolve_name(f"{module}:{name}") is value:
                return self.imported(module, name)
        raise Refusal(f"{name} cannot be imported")

    def _reduced(self, value: Any, depth: int) -> str:
        """As the pickle protocol says to make it."""
        kind = type(value)
        reduced: Any = guarded(value.__reduce_ex__, 2)
        if isinstance(reduced, str):
            return self.imported(kind.__module__, reduced)
        make, args, state = reduced[0], reduced[1], reduced[2] if len(reduced) > 2 else None
        if any(one is not None for one in reduced[3:]) or self._framework.owns(value):
            raise Refusal("it is a container of a special kind")
        if make is not NEW_OBJECT and state is None:
            return f"{self.of(make)}({', '.join(self.of(one, depth + 1) for one in args)})"
        set_up, blank = self._framework.blank_attributes(kind) or ("", {})
        parts = [part or {} for part in (state if type(state) is tuple else [state])]
        is_plain = make is NEW_OBJECT and len(args) == 1 and all(type(part) is dict for part in parts)
        if not is_plain or (hasattr(kind, "__setstate__") and not set_up):
            raise Refusal("it restores its own state")
        attributes = {name: one for part in parts for name, one in part.items() if not _is_blank(name, one, blank)}
        self.helpers.add(RESTORED)
        return f"restored({self.of(kind)}, {self.of(attributes, depth)}{', ' * bool(set_up)}{set_up})"


def _is_blank(name: str, value: Any, blank: Mapping[str, Any]) -> bool:
    return name in blank and type(value) is type(blank[name]) and value == blank[name]
