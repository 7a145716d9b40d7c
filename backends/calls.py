"""What a sweep needs of a framework, to record a call in one process and make it again in another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gradconform.core.protocols.arrays import Array


class Form(NamedTuple):
    """All that a sweep keeps of an array, apart from its values."""

    dtype: str
    shape: tuple[int, ...]
    is_tracked: bool = False  # whether a gradient is being taken through it
    device: str = "cpu"


Deliver = Callable[[Sequence[NDArray[Any]], Sequence[bool]], None]  # takes values, and which of them are tracked


@dataclass(frozen=True, kw_only=True)
class Script:
    """The source text from which a standalone script is put together."""

    imports: tuple[str, ...]
    default_type: Mapping[str, str]  # by floating type, the statement that makes it the default
    array: str  # an expression for an array of `values`, `dtype` and `device`
    moved: str  # the body of `moved(x, index, step)`, which adds the step to one entry
    slope: str  # the derivative at 0 of the function `{}` of one variable
    inner_slope: str  # the same, for a result that is differentiated in turn
    tracked: str = ""  # what follows an array that requires a gradient
    seed: str = ""  # the statement that seeds the framework's own generator


class Calls(ABC):
    """One framework. Until `copy`, nothing here may compute, or leave a trace that a test could see."""

    name: str  # of its backend
    script: Script
    takes_numpy = False  # whether its functions convert NumPy arguments, which are then differentiated too
    is_compiling: Callable[[], bool] = bool  # whether a compiler is reading the Python code, and not running it

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether it is one of the framework's arrays."""

    @abstractmethod
    def form(self, array: Array) -> Form | None:
        """None for an array that is not just dense numbers, and is pickled as any other object is."""

    def reduced(self, array: Array) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
        """For an array of a special kind, a call that makes it from a plain one."""
        return None

    def is_traced(self, array: Array) -> bool:
        """Whether reading its values means adding to a program, which then stays slower."""
        return False

    def peek(self, array: Array) -> NDArray[Any] | None:
        """The values, if they are at hand. They must be read at once."""
        return None

    @abstractmethod
    def copy(self, array: Array) -> Any:
        """What `send` needs, safe from whatever the call does to the array."""

    def send(self, copies: Sequence[Any], deliver: Deliver) -> None:
        """Hand over the values, now or whenever a traced program comes to run."""
        deliver(copies, [False] * len(copies))

    def is_in_backward(self) -> bool:
        """Whether a backward pass is running. What that calls is part of a rule, and is judged with it."""
        return False

    def unobserved(self) -> AbstractContextManager[Any]:
        """In which no hook or tracer of the test's sees what is done to arrays."""
        return nullcontext()

    def attributes(self, value: Any) -> Mapping[str, Any] | None:
        """For one of the framework's models, its settings and the arrays that it may be differentiated in."""
        return None

    def blank_attributes(self, kind: type) -> tuple[str, Mapping[str, Any]] | None:
        """For a class of models, the function that sets up a blank instance, and the attributes that it gives one."""
        return None

    def home(self, value: Any) -> str | None:
        """For a compiled function or one with a custom rule, the name of the module that defines it."""
        return None

    def parameters(self, function: Any) -> list[str] | None:
        """For such a function, the names of its parameters, if `inspect` cannot tell them."""
        return None

    def is_rule(self, kind: type) -> bool:
        """Whether the methods of this class are a derivative rule, which only the framework calls."""
        return False

    @abstractmethod
    def default_type(self) -> str:
        """The floating type of new arrays."""

    @abstractmethod
    def use_default_type(self, dtype: str) -> None:
        """Change it for the whole process."""

    @abstractmethod
    def make(self, values: NDArray[Any], dtype: str, device: str) -> Array:
        """A new array."""

    def tracking(self, array: Array) -> Array:
        """The array, marked as requiring a gradient."""
        return array

    def writable(self, array: Array) -> Array:
        """An array with the same value and derivative, that a function may overwrite."""
        return array

    def quicker(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """A function of arrays that is about to be called hundreds of times, in the form that suits that best."""
        return fn

    def uncompiled(self) -> AbstractContextManager[Any]:
        """In which compiled functions run as Python, so that the calls inside them are seen."""
        return nullcontext()
