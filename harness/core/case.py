"""A case: a builder of a function and its arguments, and what is known about them."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradconform.core.errors import UsageError
from gradconform.core.options import Options
from gradconform.core.results import KINDS, Kind, Role

Built = tuple[Callable[..., Any], tuple[Any, ...]]
Builder = Callable[..., Built]


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    """One problem. `case` makes these, and documents the fields."""

    id: str
    build: Builder
    backends: tuple[str, ...] | None = None
    options: Options = field(default_factory=Options)
    source: str | None = None
    must_find: Kind | None = None
    first_at: tuple[Any, ...] | None = None
    role: Role = "user"
    summary: str = ""
    rebuilds: bool = True  # false when the builder only hands over a function that exists already, as in `check`

    def allows(self, backend: str) -> bool:
        """Whether the case can run on this backend. Naming a framework allows its modes too."""
        return self.backends is None or backend in self.backends or backend.partition("-")[0] in self.backends

    def __call__(self, xp: Any) -> Built:
        """Build the function and its arguments afresh."""
        built = self.build(xp) if inspect.signature(self.build).parameters else self.build()
        if not (isinstance(built, tuple) and len(built) == 2 and callable(built[0])):
            raise UsageError(f"case {self.id} must return (function, arguments), not {type(built).__name__}")
        if not isinstance(built[1], tuple | list):
            raise UsageError(f"case {self.id} must return its arguments as a tuple: write (x,) for a single one")
        return built[0], tuple(built[1])


def case(
    build: Builder | None = None,
    /,
    *,
    backends: str | Iterable[str] | None = None,
    source: str | None = None,
    must_find: Kind | None = None,
    first_at: tuple[Any, ...] | None = None,
    **options: Any,
) -> Any:
    """Declare a case: `@case()` on a function that takes `xp` and returns `(function, arguments)`.

    The builder is called afresh for every trial. NumPy arguments become the backend's arrays.

    Args:
        build: The builder, when the decorator is used without parentheses.
        backends: The backends that native code is written for. The default is any.
        source: The URL that the problem comes from.
        must_find: The kind of a fault planted on purpose. The case is as expected only if that is found first.
        first_at: Other arguments, at which the function is recorded, compiled and called before it is checked.
        **options: As for `check`.
    """
    parsed = Options.parse(options)
    if must_find is not None and must_find not in KINDS:
        raise UsageError(f"unknown kind {must_find!r}; the kinds are {', '.join(KINDS)}")
    if isinstance(backends, str):
        backends = [backends]

    def declare(build: Builder) -> Case:
        if not callable(build) or not hasattr(build, "__name__"):
            raise UsageError(f"case() decorates a function and takes only keywords, but was given {build!r}")
        code = getattr(inspect.unwrap(build), "__code__", None)
        return Case(
            id=f"{Path(code.co_filename).stem if code else build.__module__}/{build.__name__}",
            build=build,
            backends=None if backends is None else tuple(backends),
            options=parsed,
            source=source,
            must_find=must_find,
            first_at=first_at,
            role="reproduction" if must_find else "user",
            summary=(inspect.getdoc(build) or "").partition("\n")[0],
        )

    return declare if build is None else declare(build)
