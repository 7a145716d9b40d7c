"""The backend protocol: what gradconform needs from an AD framework."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gradconform.core.contract.errors import Unsupported
from gradconform.core.contract.evidence import Mode
from gradconform.core.protocols.arrays import Array, Arrays, Flat, Pullback
from gradconform.core.protocols.locator import Locator
from gradconform.core.protocols.meter import Meter
from gradconform.core.protocols.vectors import Vectors


@dataclass(frozen=True)
class Node:
    """One level of a container."""

    labels: Sequence[str]  # what each child adds to a path, such as '["w"]' or ".bias"
    children: Sequence[Any]
    rebuild: Callable[[list[Any]], Any]
    fixed: frozenset[str] = frozenset()  # labels of children that are not differentiated
    restore: Callable[[], None] | None = None  # given when `rebuild` alters the container in place


class Widening(Protocol):
    """One way of running a function with its operations in float64, whatever types they ask for."""

    types: set[str]  # the narrower floating types that it has replaced so far

    def __call__(self, fn: Flat, xs: Arrays) -> Flat:
        """`fn`, which is written for arrays like `xs`, as a function of float64 ones. It is never differentiated."""


class Snapshot(Protocol):
    """The state that an array or a random generator had at one time."""

    def has_changed(self) -> bool: ...

    def restore(self) -> None: ...


class Memory(Protocol):
    """Arrays that are views of one storage, in a way that plain copies of them would lose."""

    positions: Sequence[int]  # among the arrays that were asked about
    overlaps: bool  # Some entries share an address, whose value is then that of the first.
    repeats: Collection[int]  # the positions of the arrays that have no address of their own

    def place(self, arrays: Arrays) -> Arrays:
        """The same views of a new storage that holds these values. If they overlap, this can be differentiated."""


class Backend(ABC):
    """One way of running a framework. The four abstract methods are all that an adapter must supply."""

    name: str  # FRAMEWORK or FRAMEWORK-MODE, as in the entry point
    xp: Any  # the namespace that portable cases get
    tracks_identity = False  # Its gradients belong to array objects, so an array that is given twice has only one.
    differentiates_floats = False  # Its own `grad` takes Python floats as it does arrays.
    accumulates = False  # It adds gradients up in a place that a rule can write to.
    traces = False  # It runs functions on stand-ins without values, and compiles again for each new shape.

    @abstractmethod
    def owns(self, value: Any) -> bool:
        """Whether the value is an array of this framework, traced or not."""

    @abstractmethod
    def from_numpy(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        """A new array that shares no memory with `values`, with the device and layout of `like` if that is given."""

    @abstractmethod
    def to_numpy(self, array: Array) -> NDArray[Any]:
        """The array's values, in a wider type if NumPy lacks its own. The result may share its memory."""

    @abstractmethod
    def vjp(self, fn: Flat, xs: Arrays) -> tuple[Arrays, Pullback]:
        """The outputs, and a pullback that can be called many times.

        The pullback is the transpose of the real Jacobian, which for complex values is torch's convention. It gives
        zeros for an input that no gradient reaches.
        """

    def adopt(self, values: NDArray[Any], dtype: str, like: Array = None) -> Array:
        """As `from_numpy`, for a large array in C order that nothing else uses, so the result may keep its memory."""
        return self.from_numpy(values, dtype, like)

    def vectors(self, array: Array) -> Vectors | None:
        """What computes with arrays like this one on their own device. Without it, they are copied to NumPy."""
        return None

    def jvp(self, fn: Flat, xs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs and their tangents."""
        raise Unsupported(f"{self.name} has no forward mode")

    def prepare(self, fn: Flat, xs: Arrays) -> Flat:
        """The function recorded or compiled at `xs`, to be run at other inputs."""
        return fn

    def quickened(self, fn: Flat, xs: Arrays) -> Flat:
        """A faster way to get the values of `fn`, which has just run on such inputs and keeps no state; or `fn`."""
        return fn

    def dtype(self, array: Array) -> str:
        """The array's type, by its NumPy name, or "bfloat16"."""
        try:
            return np.dtype(array.dtype).name
        except TypeError:  # a type of the framework's own, which has a name or prints as `module.float32`
            return str(getattr(array.dtype, "name", array.dtype)).rpartition(".")[2]

    def is_gap(self, error: Exception) -> bool:
        """Whether the error is the framework's way of saying that it lacks a derivative or a feature."""
        return False

    def assign(self, array: Array, values: NDArray[Any]) -> None:
        """Overwrite an array in place, as an optimiser would."""
        raise Unsupported(f"{self.name} cannot update an array in place")

    def vmap(self, fn: Flat) -> Flat:
        """The function mapped over a new first axis of all its inputs, by the framework's batching rules."""
        raise Unsupported(f"{self.name} has no vmap")

    def pull_many(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> Arrays:
        """The pullback of cotangents that are stacked along a new first axis, as a vectorised Jacobian takes it."""
        mapped = self.vmap(lambda *row: pullback(row))  # first, since it may be unsupported
        pullback = self.vjp(fn, xs)[1]
        return mapped(*cotangents)

    def own_gradient(self, fn: Flat, xs: Arrays, cotangents: Arrays) -> tuple[Arrays, Arrays]:
        """The outputs and the gradients, where `xs` are the caller's own arrays and must stay as they are."""
        outputs, pullback = self.vjp(fn, xs)
        return outputs, pullback(cotangents)

    def remembered(self, fn: Flat, xs: Arrays) -> tuple[Flat, Arrays]:
        """What to give each method that only looks at a call of `fn`, so that they share one call."""
        return fn, xs

    def accumulated(self, fn: Flat, xs: Arrays, cotangents: Sequence[Arrays]) -> Arrays | None:
        """What the inputs hold after a pass for each set of cotangents, or None if no rule of `fn` can affect that."""
        return None

    def shared_memory(self, arrays: Arrays) -> Sequence[Memory]:
        """The storages behind these arrays, as far as `from_numpy` does not match them."""
        return ()

    def dressed(self, array: Array, like: Array) -> Array:
        """A copy of `like`, or its stand-in while tracing, given the class and the attributes of `like`."""
        return array

    def symmetrised(self, array: Array) -> Array:
        """The symmetric or Hermitian part of a stack of matrices."""
        mirrored = self.xp.swapaxes(array, -1, -2)
        return (array + (self.xp.conj(mirrored) if self.dtype(array).startswith("complex") else mirrored)) / 2

    def another_key(self, array: Array) -> Array | None:
        """For a random key, one that draws other numbers."""
        return None

    def eagerly(self) -> AbstractContextManager[Any]:
        """A context for calls that the caller never makes, in which the caller's compiled code stays as it is."""
        return nullcontext()

    def stops_by_design(self) -> Locator | None:
        """What shows only those stops that are a documented part of an operator, if the framework has any."""
        return None

    def under_vmap(self) -> "Backend":
        """The backend whose `vjp` works inside `vmap`."""
        return self

    def reverse_only(self, fn: Flat, xs: Arrays) -> str:
        """Why `fn` has no forward mode, if the framework would give a zero tangent for it and not raise."""
        return ""

    def first_order_only(self, fn: Flat, xs: Arrays) -> str:
        """Why only `vjp`, on its own, gives the gradient of `fn` that users get, if that is so."""
        return ""

    def summed_by_rules(self, fn: Flat, xs: Arrays) -> Collection[int]:
        """The positions of the inputs that go straight into a hand-written rule that also handles larger arrays.

        Such a rule adds up their gradients itself, so the precision of that sum is its author's choice.
        """
        return ()

    def requires_gradient(self, array: Array) -> bool:
        """Whether the caller has marked the array as one to differentiate, in a framework that has such marks."""
        return False

    def requiring_gradient(self, array: Array, like: Array) -> Array:
        """The array with that mark, which `like` has."""
        return array

    def other_trainables(self, fn: Flat, xs: Arrays) -> Arrays:
        """The arrays with that mark which `fn` uses, but is not given."""
        return ()

    def is_variable(self, value: Any) -> bool:
        """Whether this is a trainable variable, which is checked like a model's wherever the function holds it."""
        return False

    def is_model(self, value: Any) -> bool:
        """Whether this is a layer or an optimiser, all of whose attributes are put back after a check."""
        return False

    def snapshot(self, value: Any) -> Snapshot | None:
        """That of a random generator, or of an array that has more state than `assign` sets."""
        return None

    def expendable(self, array: Array) -> Callable[[], Array] | None:
        """What gives a stand-in for the array to each call, in a framework whose calls may delete their arguments."""
        return None

    def is_sparse(self, array: Array) -> bool:
        """Whether the array is a container of its stored values, which `expand` opens."""
        return False

    def plain_path(self, path: str) -> str:
        """A parameter's path without what the framework's own wrappers add to it."""
        return path

    def uncompiled(self, fn: Any) -> Any:
        """The function inside a compiled one, which would not see a change of the models that it holds; or `fn`."""
        return fn

    def layouts(self) -> Mapping[str, Callable[[Array], Array]]:
        """Ways of giving a cotangent another layout in memory, by name.

        Each may change the values, and returns the array itself if it does not apply.
        """
        return {}

    def nested(self, outer: Mode, inner: Mode, fn: Flat, xs: Arrays) -> "Backend":
        """The backend that takes this second derivative of `fn`. Raises Unsupported if there is none."""
        return self

    def expand(self, value: Any) -> Node | None:
        """One level of a container that only this framework knows, such as a module or a registered pytree."""
        return None

    def expand_output(self, value: Any) -> Node | None:
        """The same for a container that the function returns, which is only read."""
        return self.expand(value)

    def locator(self) -> Locator | None:
        """What traces a fault to its source line, if the adapter has that."""
        return None

    def meter(self) -> Meter:
        """The instruments of the resource checks and of import interference."""
        raise Unsupported(f"{self.name} has no instruments for memory, work or rules")

    def float64(self) -> AbstractContextManager[Any]:
        """A context in which float64 arrays can be made."""
        return nullcontext()

    @property
    def has_float64(self) -> bool:
        """Whether the default device has float64. If not, `float64` moves the computation to the CPU."""
        return True

    def widenings(self) -> Sequence[Widening]:
        """New widenings, in the order in which to try them. Without any, only a function's inputs are widened."""
        return ()

    def session(self) -> AbstractContextManager[Any]:
        """A context for one trial, which leaves the framework's settings and random state as it found them."""
        return nullcontext()

    def seed(self, seed: int) -> None:
        """Seed the framework's global random generator. Called only inside `session`."""
        return

    def random_state(self) -> bytes:
        """The state of that generator."""
        return b""

    @property
    def framework(self) -> str:
        """The name of the framework's package."""
        return self.name.partition("-")[0]

    @cached_property
    def version(self) -> str:
        """The framework's name and release. It may be installed under another name, and then it is asked itself."""
        try:
            return f"{self.framework} {metadata.version(self.framework)}"
        except metadata.PackageNotFoundError:
            return f"{self.framework} {getattr(sys.modules.get(self.framework), '__version__', '')}".strip()


def as_numpy(backend: Backend, value: Any) -> NDArray[Any]:
    """The values of an array of the backend's, or of a plain number or NumPy array. The result may share memory."""
    return backend.to_numpy(value) if backend.owns(value) else np.asarray(value)
