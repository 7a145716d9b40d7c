"""A case: a builder of a function and its arguments, and what is known about them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import BY_HAND, CASE_CHECKS, DEFAULT_CHECKS, Options
from gradconform.core.contract.results import KINDS, Kind, Role

Built = tuple[Callable[..., Any], tuple[Any, ...]]
Change = Callable[[], object]
Changing = tuple[Callable[..., Any], tuple[Any, ...], Change]
Builder = Callable[..., Built | Changing]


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
    size: int | None = None  # which of the declared sizes to build, if not the first
    any_exists: ClassVar[bool] = False  # until one does, no module's data need be searched for cases

    def __post_init__(self) -> None:
        Case.any_exists = True

    def allows(self, backend: str) -> bool:
        """Whether the case can run on this backend. Naming a framework allows its modes too."""
        if self.options.is_by_hand != (backend == BY_HAND):
            return False
        return self.backends is None or backend in self.backends or backend.partition("-")[0] in self.backends

    @property
    def checks(self) -> tuple[str, ...]:
        """The names of the checks to run."""
        options = self.options
        default: tuple[str, ...] = CASE_CHECKS if self.rebuilds else DEFAULT_CHECKS
        if options.sizes and options.order is None:
            default += ("cost-blowup",)
        chosen = ("default",) if options.checks is None else options.checks
        return tuple(name for item in chosen for name in (default if item == "default" else (item,)))

    def __call__(self, xp: Any) -> Built:
        """Build the function and its arguments afresh."""
        return self.parts(xp)[:2]

    def parts(self, xp: Any) -> tuple[Callable[..., Any], tuple[Any, ...], Change | None]:
        """Build the function, its arguments and its change of outside state afresh."""
        built = self.build(*self._builder_arguments(xp))
        if not (isinstance(built, tuple) and len(built) in (2, 3) and callable(built[0])):
            raise UsageError(f"case {self.id} must return (function, arguments), not {type(built).__name__}")
        fn, args, change = built if len(built) == 3 else (*built, None)
        if self.size is not None and isinstance(self.options.sizes, Mapping):
            args = self.options.sizes[self.size]
        if not isinstance(args, tuple | list):
            raise UsageError(f"{self._name} must give its arguments as a tuple: write (x,) for a single one")
        if change is not None and not callable(change):
            raise UsageError(f"{self._name} returns a third item, which must be a function that changes outside state")
        return fn, tuple(args), change

    @property
    def _name(self) -> str:
        return f"case {self.id}" if self.id else "sizes="

    def _builder_arguments(self, xp: Any) -> tuple[Any, ...]:
        count, sizes = len(inspect.signature(self.build).parameters), self.options.sizes
        if not isinstance(sizes, tuple):
            return (xp,) if count else ()
        if not self.rebuilds:
            raise UsageError("for check(), sizes= gives the arguments at each size, as in {64: (x64,), 128: (x128,)}")
        if count < 2:
            raise UsageError(f"case {self.id} declares sizes, so its builder must take (xp, size)")
        return xp, self.size or sizes[0]


listeners: list[Callable[[Case], None]] = []  # told of each declaration, so that a case with no name is not lost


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
    """Declare a check that `gradconform run` and pytest can run on every backend.

    Put `@case()` on a function, called the builder, that returns `(function, arguments)`. The builder may take `xp`,
    which is the backend's array module. NumPy arguments are converted to the backend's arrays. The builder is called
    again whenever a clean copy is needed, so create any state inside it.

    The builder may also return a third item: a function of no arguments that changes some outside state, such as an
    optimiser's `step`. Later calls must then reflect the change.

    Args:
        build: The builder, if the decorator is used without parentheses.
        backends: The backends that the case is written for. Naming a framework allows its modes too. By default the
            case runs on any backend.
        source: The URL that the problem comes from.
        must_find: The kind of a fault that is planted on purpose. The case is then as expected only if its first
            finding has this kind.
        first_at: Other arguments, at which the function is recorded, compiled and called before it is checked.
        **options: The keyword arguments of `check`, except `seed` and `backend`. Those below are new or different.

    Keyword Args:
        sizes (tuple): Problem sizes, each at least twice the one before. The builder then takes `(xp, size)`. The
            gradient is checked at the first size, and the growth of its cost is measured between the last two.
        order (float): The order of convergence of a gradient that is exact only in the limit, such as a continuous
            adjoint. The sizes are then numbers of time steps, and the error must fall like `size ** -order`.
        after_import (str | list): Modules whose import must not change the derivatives.

    Raises:
        UsageError: An option is invalid.
    """
    parsed = Options.parse(options)
    if must_find is not None and must_find not in KINDS:
        raise UsageError(f"unknown kind {must_find!r}; the kinds are {', '.join(KINDS)}")
    if isinstance(backends, str):
        backends = [backends]
    if parsed.is_by_hand:
        if backends is not None and list(backends) != [BY_HAND]:
            raise UsageError(f'a hand-written derivative runs on the backend "{BY_HAND}" only')
        backends = [BY_HAND]

    def declare(build: Builder) -> Case:
        if not callable(build) or not hasattr(build, "__name__"):
            raise UsageError(f"case() decorates a function and takes only keywords, but was given {build!r}")
        code = getattr(inspect.unwrap(build), "__code__", None)
        declared = Case(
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
        for listener in listeners:
            listener(declared)
        return declared

    return declare if build is None else declare(build)
