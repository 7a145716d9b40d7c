"""Finding backends by name, without importing a framework before it is needed."""

import importlib
import importlib.util
import sys
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np

from gradconform import backends
from gradconform.core.binding.tree import Tree
from gradconform.core.contract.errors import UsageError, summarise
from gradconform.core.contract.options import BY_HAND
from gradconform.core.protocols.backend import Backend, Node
from gradconform.profiles import PROFILES
from gradconform.reports.shell import command

ENTRY_POINT_GROUP = "gradconform.backends"

FRAMEWORKS = tuple(PROFILES)
# The backend for arguments that are NumPy arrays, and what to say if the function was not written for it.
NUMPY_BACKEND, NUMPY_HINT = next((name, one.numpy_hint) for name, one in PROFILES.items() if one.numpy_hint)


@cache
def backend_targets() -> dict[str, str]:
    """The import string of every registered backend, by name. Another package's wins over a built-in one."""
    points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    others = {point.name: point.value for point in points if not point.value.startswith(f"{backends.__name__}.")}
    return {point.name: point.value for point in points} | others


def framework_of(name: str) -> str:
    """The package that a backend name stands for."""
    return name.partition("-")[0]


def is_registered(name: str) -> bool:
    """Whether this is the name of a backend, or of the framework of one."""
    return any(name in (known, framework_of(known)) for known in backend_targets())


def is_installed(name: str) -> bool:
    """Whether the backend's framework is there to import. Another package's backend brings its own framework."""
    framework = framework_of(name)
    return framework not in FRAMEWORKS or importlib.util.find_spec(framework) is not None


@cache
def default_backends() -> list[str]:
    """The default frameworks that are installed or, failing those, the others that have a profile and are."""
    installed = [name for name in FRAMEWORKS if is_installed(name)]
    return [name for name in installed if PROFILES[name].is_default] or installed


def install_command(name: str) -> str:
    """What installs the framework of a backend that has a profile."""
    profile = PROFILES[framework_of(name)]
    return command(["pip", "install", profile.name if profile.is_default else profile.requirement])


def backend_target(name: str) -> str:
    """The import string of a registered backend."""
    targets = backend_targets()
    if name not in targets:
        raise UsageError(f"unknown backend {name!r}; the backends are {', '.join(sorted(targets))}")
    return targets[name]


def require(name: str) -> None:
    """Raise UsageError unless the backend is registered and its framework is installed."""
    backend_target(name)
    if not is_installed(name):
        framework = framework_of(name)
        raise UsageError(f"backend {name!r} needs {framework}, which is not installed: {install_command(name)}")


@cache
def load_backend(name: str) -> Backend:
    """The backend with this registered name, or with this import string (`module:Class`)."""
    if ":" not in name:
        require(name)
    module, _, attribute = (name if ":" in name else backend_target(name)).partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)()
    except Exception as error:
        raise UsageError(f"backend {name!r} cannot be loaded: {summarise(error)}") from error


def imported_backends() -> list[Backend]:
    """One for each framework with arrays of its own. One that has not been imported cannot have made any."""
    names = [name for name in backend_targets() if name == framework_of(name) and name in sys.modules]
    return [load_backend(name) for name in names if name not in (NUMPY_BACKEND, BY_HAND)]


def array_owners(fn: Any, args: tuple[Any, ...]) -> list[Backend]:
    return [backend for backend in imported_backends() if has_arrays(backend, fn, args)]


def has_arrays(backend: Backend, fn: Any, args: tuple[Any, ...]) -> bool:
    parts = [getattr(fn, "__self__", fn), *args]
    root = Node([""] * len(parts), parts, list)
    return bool(Tree(root, backend, lambda value: backend.owns(value) and not isinstance(value, np.ndarray)).leaves)
