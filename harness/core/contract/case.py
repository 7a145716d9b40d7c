"""A case: a builder of a function and its arguments, and what is known about them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.options import BY_HAND, CASE_CHECKS, DEFAULT_CHECKS, Options
from gradconform.core.contract.results import Kind, Role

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
