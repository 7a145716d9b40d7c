"""Finding backends by name, without importing a framework before it is needed."""

import importlib
import importlib.util
from functools import cache
from importlib import metadata

from gradconform.core.errors import UsageError, summarise
from gradconform.core.protocols.backend import Backend

ENTRY_POINT_GROUP = "gradconform.backends"
FRAMEWORKS = ("torch", "jax", "autograd")


@cache
def backend_targets() -> dict[str, str]:
    """The import string of every registered backend, by name."""
    return {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def framework_of(name: str) -> str:
    """The package that a backend name stands for."""
    return name.partition("-")[0]


def is_installed(name: str) -> bool:
    """Whether the backend's framework is there to import. Another package's backend brings its own framework."""
    framework = framework_of(name)
    return framework not in FRAMEWORKS or importlib.util.find_spec(framework) is not None


def default_backends() -> list[str]:
    """Those of torch, jax and autograd that are installed."""
    return [name for name in FRAMEWORKS if is_installed(name)]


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
        raise UsageError(f"backend {name!r} needs {framework}, which is not installed: pip install {framework}")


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
