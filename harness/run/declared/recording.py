"""Noting each case as it is declared, since one that is declared in a loop loses its name to the next."""

import dis
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from gradconform.core.contract.case import Case
from gradconform.declaring import listeners


@dataclass(frozen=True)
class _Declaration:
    case: Case
    namespace: Mapping[str, Any]  # kept alive, so that its id stays its own
    variables: Mapping[str, Any]  # what the builder would have read then


_declarations: dict[int, list[_Declaration]] = {}  # by the id of a module's namespace


@contextmanager
def recording() -> Iterator[None]:
    """Note the cases of every module that is imported in here."""
    outermost = _note not in listeners
    listeners.extend([_note] * outermost)
    try:
        yield
    finally:
        if outermost:
            listeners.remove(_note)


def recorded(namespace: Mapping[str, Any]) -> list[Case]:
    """The cases that were declared while this module was being imported."""
    return [declaration.case for declaration in _declarations.get(id(namespace), ())]


def rebound_variables(namespace: Mapping[str, Any]) -> dict[Case, str]:
    """Each case from a loop that reads a variable which the loop has changed since, with that variable's name."""
    own = [one for one in _declarations.get(id(namespace), ()) if isinstance(one.case.build, FunctionType)]
    uses = Counter(one.case.build.__code__ for one in own)
    last = {one.case.build.__code__: one for one in own}
    rebound = {}
    for one in (one for one in own if uses[one.case.build.__code__] > 1):
        now, at_last = _variables(one.case), last[one.case.build.__code__].variables
        for name, then in one.variables.items():
            if now.get(name) is not then and at_last.get(name) is not then:
                rebound[one.case] = name
    return rebound


def _note(case: Case) -> None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is not None:
        _declarations.setdefault(id(frame.f_globals), []).append(_Declaration(case, frame.f_globals, _variables(case)))


def _variables(case: Case) -> dict[str, Any]:
    """The global and enclosing variables that the builder reads."""
    build = case.build
    if not isinstance(build, FunctionType):
        return {}
    found = {name: build.__globals__[name] for name in _global_names(build.__code__) if name in build.__globals__}
    for name, cell in zip(build.__code__.co_freevars, build.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)
