"""What a caller or a case can say about how a function is to be checked."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

from gradconform.core.contract.errors import UsageError

DEFAULT_CHECKS = ("value", "history", "reverse", "forward", "second-order", "batched", "layouts")
CASE_CHECKS = (*DEFAULT_CHECKS, "memory-leak")  # the default of a case
CHECK_NAMES = (*CASE_CHECKS, "cost-blowup", "host-read", "default")
DOMAIN_FORMS = (
    "an interval (low, high), a dict of intervals by argument, or a function that says whether arguments are inside"
)

BY_HAND = "numpy"  # the backend whose derivatives are given as options
DERIVATIVES = ("gradient", "jacobian", "hessian", "hessp", "vjp", "jvp")

Selection = int | str | Iterable[int | str]


@dataclass(frozen=True, kw_only=True)
class Reference:
    """Answers that were computed independently of the function, to pass as `reference=`.

    Every field is optional. Each is either data for the given arguments, or a function that takes the arguments as
    float64 NumPy arrays and returns the data. Use NaN for an entry that you do not know.

    Attributes:
        value: The output, nested as the function nests it.
        gradient: The vector-Jacobian product with `cotangent`, as one array for each differentiated array, in the
            order of the arguments. Complex gradients follow torch's convention.
        cotangent: The vector of that product, nested like the output. The default is all ones.
        jacobian: A matrix with a row for each output entry and a column for each differentiated entry. A complex
            entry takes two rows or columns, with the real part first.
    """

    value: Any = None
    gradient: Any = None
    cotangent: Any = None
    jacobian: Any = None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword options that `check` and `case` share. `check` documents them."""

    wrt: Selection | None = None
    ignore: Selection = ()
    surrogate: Callable[..., Any] | None = None
    allow_detach: bool = False
    twin: Callable[..., Any] | None = None
    twin_backend: str | None = None
    twin_weights: Callable[..., Any] | None = None
    shapes: int = 0
    in_expectation: bool = False
    reference: Reference | Callable[..., Any] | None = None
    accuracy: float = 0.0
    checks: Iterable[str] | None = None
    all_modes: bool = False
    examples: int = 0
    domain: Any = None
    strategy: Any = None
    sizes: Any = None
    order: float | None = None
    after_import: Any = ()
    kwargs: Mapping[str, Any] | None = None
    symmetric: Selection | None = None
    gradient: Callable[..., Any] | bool | None = None
    jacobian: Callable[..., Any] | None = None
    hessian: Callable[..., Any] | None = None
    hessp: Callable[..., Any] | None = None
    vjp: Callable[..., Any] | None = None
    jvp: Callable[..., Any] | None = None
    budget: int | None = None
    progress: bool | None = None
    is_forward_only: bool = field(default=False, metadata={"is_internal": True})
    pairs: tuple[str, ...] | None = field(default=None, metadata={"is_internal": True})  # of second order, if not all
    uses_float64: bool = field(default=True, metadata={"is_internal": True})  # for a case that is built afresh
    is_about_arguments: bool = field(default=False, metadata={"is_internal": True})  # and no other array, as with wrt=
    opens_wrappers: bool = field(default=True, metadata={"is_internal": True})

    @property
    def is_by_hand(self) -> bool:
        """Whether the derivatives to check are among the options."""
        return any(getattr(self, name) is not None for name in DERIVATIVES)

    def __post_init__(self) -> None:
        for name in ("wrt", "ignore", "checks", "after_import", "symmetric"):
            if (chosen := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_tuple(name, chosen))
        if unknown := [name for name in self.checks or () if name not in CHECK_NAMES]:
            raise UsageError(f"unknown check {unknown[0]!r}; the checks are {', '.join(CHECK_NAMES)}")
        if callable(self.reference):
            object.__setattr__(self, "reference", Reference(value=self.reference))
        if not isinstance(self.reference, Reference | None):
            raise UsageError(f"reference must be a function or a Reference, not {type(self.reference).__name__}")
        if self.budget is not None and (self.examples or self.after_import):
            other = "examples" if self.examples else "after_import"
            raise UsageError(f"budget= and {other}= cannot be combined, since {other}= repeats the whole check")
        self._validate_sizes()
        for module in self.after_import:
            if not all(part.isidentifier() for part in str(module).split(".")):
                raise UsageError(f"{module!r} is not a module name; write it as in an import statement")

    def _validate_sizes(self) -> None:
        if self.order is not None and not (isinstance(self.order, Real) and 0 < self.order < math.inf):
            raise UsageError(f"order is the rate at which the gradient's error falls, such as 1, not {self.order!r}")
        if self.sizes is None:
            if self.order is not None or "cost-blowup" in (self.checks or ()):
                needy = "cost-blowup" if self.order is None else "order="
                raise UsageError(f"{needy} needs sizes= to compare, such as sizes=(64, 128)")
            return
        sizes = tuple(self.sizes) if isinstance(self.sizes, Iterable) else ()
        counts = all(isinstance(size, Integral) and int(size) > 0 for size in sizes)
        if len(sizes) < 2 or not counts or any(larger < 2 * smaller for smaller, larger in pairwise(sizes)):
            raise UsageError(
                f"sizes takes two or more counts, each at least twice the one before, not {sizes or self.sizes!r}"
            )
        if not isinstance(self.sizes, Mapping):
            object.__setattr__(self, "sizes", sizes)


def interval_ends(bounds: Any) -> tuple[float, float]:
    """The ends of an interval in `domain`, where None stands for an infinite one."""
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not is_pair or not all(bound is None or isinstance(bound, Real) for bound in bounds):
        raise UsageError(f"domain must be {DOMAIN_FORMS}, not {bounds!r:.60}")
    low, high = (float(end if given is None else given) for given, end in zip(bounds, ("-inf", "inf"), strict=True))
    if not low < high:
        raise UsageError(f"the domain {bounds!r} is empty: an interval is (low, high), without its ends")
    return low, high


def _as_tuple(name: str, chosen: Any) -> tuple[int | str, ...]:
    items = tuple(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else (chosen,)
    if not all(isinstance(item, int | str) for item in items):
        raise UsageError(f"{name} takes names or positions, not {chosen!r}")
    return items
