"""What a caller or a case can say about how a function is to be checked."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from gradconform.core.errors import UsageError

DEFAULT_CHECKS = ("value", "history", "reverse", "forward", "second-order", "batched")
CHECK_NAMES = DEFAULT_CHECKS

Selection = int | str | Iterable[int | str]


@dataclass(frozen=True, kw_only=True)
class Reference:
    """Answers obtained independently of the function under test.

    Each is data for the given arguments, or a function that takes the arguments as NumPy arrays and returns it.

    Attributes:
        value: The output, nested as the function nests it.
        gradient: The pullback of `cotangent`: one array for each differentiated array, in the arguments' order.
        cotangent: What `gradient` is the pullback of, nested like the output. The default is all ones.
        jacobian: A matrix with a row for each output entry and a column for each differentiated entry. A complex
            entry takes two, real part first. NaN marks an entry as unknown.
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
    reference: Reference | Callable[..., Any] | None = None
    accuracy: float = 0.0
    checks: Iterable[str] | None = None
    all_modes: bool = False
    examples: int = 0
    domain: Any = None
    strategy: Any = None

    def __post_init__(self) -> None:
        for name in ("wrt", "ignore", "checks"):
            if (chosen := getattr(self, name)) is not None:
                object.__setattr__(self, name, _as_tuple(name, chosen))
        if unknown := [name for name in self.checks or () if name not in CHECK_NAMES]:
            raise UsageError(f"unknown check {unknown[0]!r}; the checks are {', '.join(CHECK_NAMES)}")
        if not isinstance(self.accuracy, Real) or not 0 <= self.accuracy < 1:
            raise UsageError(f"accuracy is a relative error from 0 up to 1, not {self.accuracy!r}")
        if isinstance(self.examples, bool) or not isinstance(self.examples, Integral) or self.examples < 0:
            raise UsageError(f"examples is a count of inputs to try, not {self.examples!r}")
        if self.surrogate is not None and not callable(self.surrogate):
            raise UsageError(f"surrogate must be a function, not {type(self.surrogate).__name__}")
        if callable(self.reference):
            object.__setattr__(self, "reference", Reference(value=self.reference))
        if not isinstance(self.reference, Reference | None):
            raise UsageError(f"reference must be a function or a Reference, not {type(self.reference).__name__}")

    @classmethod
    def parse(cls, keywords: dict[str, Any]) -> "Options":
        """Options from a caller's keywords, refusing any that is misspelt."""
        names = [field.name for field in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            raise UsageError(
                f"unknown option {unknown[0]!r}; the options are {', '.join(names)}. "
                "To pass a keyword to your function, use functools.partial."
            )
        return cls(**keywords)


def _as_tuple(name: str, chosen: Any) -> tuple[int | str, ...]:
    items = tuple(chosen) if isinstance(chosen, Iterable) and not isinstance(chosen, str) else (chosen,)
    if not all(isinstance(item, int | str) for item in items):
        raise UsageError(f"{name} takes names or positions, not {chosen!r}")
    return items
