"""Telling the user's code from libraries, and reading its lines."""

import inspect
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from gradconform.core.contract.errors import Refusal, SubjectRaised
from gradconform.core.protocols.locator import Frame, Place

CORE = Path(__file__).parent  # Every call of the function under test comes through this folder.
MACHINERY = {"numpy", "scipy", "gradconform", "gradconform.backends"}  # the registry adds each framework's packages
INSTALLED = {"site-packages", "dist-packages"}
GENERATED = "<gradconform program>"  # the file name of a built-in case that is made from text, which nobody can open


class Owner(Enum):
    USER = auto()  # the built-in cases count as the user's
    LIBRARY = auto()  # installed, so possibly the user's own package
    MACHINERY = auto()  # the frameworks, the standard library and the adapters
    CORE = auto()  # calls the function under test, so whatever lies beyond is not part of it


class CallSite(NamedTuple):
    place: Place | None
    callees: tuple[str, ...]  # the library functions between that place and the operation, outermost first


@cache
def owner(file: str) -> Owner:
    if file.startswith("<"):  # a notebook's cell, or a string
        return Owner.MACHINERY if file.startswith("<frozen") else Owner.USER
    path = Path(file)
    if path.parent == CORE and file != __file__:  # This file only looks at the stack.
        return Owner.CORE
    if _inside(path, ["gradconform.cases"]):
        return Owner.USER
    if _inside(path, MACHINERY):
        return Owner.MACHINERY
    if INSTALLED.intersection(path.parts):
        return Owner.LIBRARY
    return Owner.MACHINERY if path.is_relative_to(sysconfig.get_path("stdlib")) else Owner.USER


def call_site(stack: Iterable[Frame] | None) -> CallSite:
    """The innermost line of the user's, or failing that of a library that is not a framework."""
    fallback, callees = CallSite(None, ()), list[str]()
    for file, line, function in _current_stack() if stack is None else stack:
        whose = owner(file)
        if whose is Owner.CORE:
            break
        if whose is Owner.USER:
            return CallSite(Place(file, line), tuple(callees[::-1]))
        if whose is Owner.LIBRARY and fallback.place is None:
            fallback = CallSite(Place(file, line), tuple(callees[::-1]))
        callees.append(function)
    return fallback


def is_users_call() -> bool:
    """Whether the nearest caller outside the frameworks is the user's code, and not a library's."""
    owners = (owner(file) for file, _, _ in _current_stack())
    return next((whose for whose in owners if whose is not Owner.MACHINERY), None) is Owner.USER


def is_own_failure(refusal: Refusal) -> bool:
    """Whether the exception behind it came from an adapter or what that called, and not from the user's code."""
    frames = traceback.walk_tb(refusal.error.__traceback__) if isinstance(refusal, SubjectRaised) else ()
    for frame, _ in reversed(list(frames)):
        if str(frame.f_globals.get("__name__")).startswith("gradconform.backends."):
            return True
        if owner(frame.f_code.co_filename) is not Owner.MACHINERY:
            break
    return False


def definition(function: Any) -> Place | None:
    """Where a Python function starts, under its decorators."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Place(code.co_filename, code.co_firstlineno)


def past_decorators(place: Place) -> Place:
    """The `def` line of a function that starts at this place."""
    if not text(place).startswith("@"):
        return place
    lines = (Place(place.file, line + 1) for line in range(place.line, len(linecache.getlines(place.file))))
    return next((line for line in lines if text(line).startswith("def ")), place)


def text(place: Place) -> str:
    return linecache.getline(place.file, place.line).strip()


def label(place: Place) -> str:
    return f"{os.path.basename(place.file)}:{place.line}"


def spelled(site: CallSite) -> str | None:
    """The library function that the line calls by name on its way to the operation."""
    words = set(re.findall(r"(\w+)\(", text(site.place))) if site.place else set()
    return next((name for name in site.callees if name in words), None)


def _inside(path: Path, packages: Iterable[str]) -> bool:
    folders = (folder for name in packages for folder in getattr(sys.modules.get(name), "__path__", ()))
    return any(map(path.is_relative_to, folders))


def _current_stack() -> Iterator[Frame]:
    return stack_from(inspect.currentframe())


def stack_from(frame: FrameType | None) -> Iterator[Frame]:
    """This frame, and then its callers."""
    while frame is not None:
        yield frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name
        frame = frame.f_back
