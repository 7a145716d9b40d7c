"""Reading what a hand-written derivative returns: nested arrays, a matrix or a linear operator."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.backends.by_hand import Linear
from gradconform.backends.nested import dotted, dtype_of, is_floating, tree_of
from gradconform.core.binding.tree import Leaf
from gradconform.core.contract.errors import Refusal, Unsupported
from gradconform.core.contract.results import listed
from gradconform.core.protocols.backend import Backend, as_numpy

NO_FORWARD_MODE = "only jvp= and a LinearOperator have a forward product of their own"
NO_REVERSE_MODE = "only jvp= is given"

Parts = Sequence[NDArray[Any]]  # one for each array of a side


class WrongForm(Refusal):
    """A derivative has the wrong shape or type."""


class Side:
    """A function's first argument or its value: one array, or several that are nested in any way."""

    def __init__(self, nested: Any, backend: Backend, name: str) -> None:
        self._backend, self._name = backend, name
        self._tree = tree_of(nested, backend, lambda value: is_floating(backend, value) or _is_float(value))
        self.leaves = [leaf for leaf in self._tree.leaves if not leaf.fixed]
        self.is_single = [leaf.path for leaf in self.leaves] == [""]
        self.values = [as_numpy(backend, leaf.value) for leaf in self.leaves]

    @property
    def whole(self) -> NDArray[Any]:
        return self.joined(self.values)

    def joined(self, parts: Parts) -> NDArray[Any]:
        return np.asarray(parts[0]) if self.is_single else np.concatenate([np.ravel(part) for part in parts])

    def split(self, whole: Any) -> Parts:
        parts = np.split(np.ravel(whole), np.cumsum([value.size for value in self.values])[:-1])
        pairs = zip(parts, self.values, strict=True)
        return [(part if np.iscomplexobj(value) else part.real).reshape(value.shape) for part, value in pairs]

    def made(self, parts: Parts) -> Any:
        """New arrays with these numbers, nested like it. For a model, that is a dict by name."""
        pairs = zip(parts, self.leaves, strict=True)
        arrays = {leaf.path: self._like(np.array(part), leaf.value) for part, leaf in pairs}
        return arrays if self._tree.in_place else self._tree.build(arrays.values())[0]

    def read(self, given: Any, title: str) -> Parts:
        """Copies of what a derivative has returned for it. Its containers may be of other types."""
        if self.is_single:
            is_boxed = isinstance(given, tuple | list) and len(given) == 1 and np.shape(given[0]) == self.whole.shape
            found = [given[0] if is_boxed else given]
        else:
            found = self.matched(given, [dotted(leaf.path) for leaf in self.leaves], title)
        return [self._fitted(*item, title) for item in zip(found, self.leaves, self.values, strict=True)]

    def matched(self, given: Any, names: list[str], title: str) -> list[Any]:
        """By name, or else in order where only one of the two has names."""
        backend = self._backend
        given = list(given) if backend.owns(given) and np.ndim(given) and len(given) == len(names) else given
        leaves = tree_of(
            given, backend, lambda value: backend.owns(value) or isinstance(value, int | float | complex)
        ).leaves
        found = {dotted(leaf.path): leaf.value for leaf in leaves}
        if not (missing := [name for name in names if name not in found]):
            return [found[name] for name in names]
        if len(found) == len(names) and any(all(name.isdigit() for name in side) for side in (names, found)):
            return list(found.values())
        if type(given) is tuple and len(given) == 1:  # as a pullback of jax gives
            return self.matched(given[0], names, title)
        raise WrongForm(f"The {title} has nothing for {listed(missing)}. It has {listed(list(found)) or 'no array'}.")

    def _like(self, values: NDArray[Any], like: Any) -> Any:
        return (
            self._backend.from_numpy(values, dtype_of(self._backend, like), like)
            if self._backend.owns(like)
            else values
        )

    def _fitted(self, given: Any, leaf: Leaf, value: NDArray[Any], title: str) -> NDArray[Any]:
        title += f" of {self._name}{leaf.path if leaf.path[0] == '[' else '.' + leaf.path}" if leaf.path else ""
        array = as_numbers(given, value, title, self._backend)
        if np.iscomplexobj(array) and not np.iscomplexobj(value):
            raise WrongForm(f"The {title} has type {array.dtype}, but the argument has type {value.dtype}.")
        if array.shape != value.shape:
            raise WrongForm(f"The {title} has shape {array.shape}, but it must have shape {value.shape}.")
        return array


def as_numbers(given: Any, x: NDArray[Any], title: str, backend: Backend) -> NDArray[Any]:
    """A copy, since the function may write its next answer into the same array."""
    array = np.array(given.filled(0) if isinstance(given, np.ma.MaskedArray) else as_numpy(backend, given))
    if array.dtype.kind not in "biufc":
        raise WrongForm(f"The {title} is {type(given).__name__}, but it must be an array of numbers.")
    if array.dtype.kind in "fc" and np.finfo(array.dtype).eps > np.finfo(x.dtype).eps:
        raise WrongForm(f"The {title} has type {array.dtype}, but the argument has type {x.dtype}.")
    return array if array.dtype.kind in "fc" else array.astype(x.dtype)


def of_gradient(given: Any, x: Side) -> Linear:
    parts = x.read(given, "gradient")

    def pull(cotangents: Parts) -> Parts:
        weight = cotangents[0].item()
        return [weight * part if weight else np.zeros_like(part) for part in parts]

    return Linear(pull, lacking(NO_FORWARD_MODE))


def of_matrix(given: Any, x: Side, y: Side, title: str, backend: Backend) -> Linear:
    """An array, a sparse matrix or a linear operator. For nested sides, it may also be nested blocks, as jax gives."""
    is_operator = hasattr(given, "matvec")
    if not (is_operator or hasattr(given, "tocsr")):
        is_flat = backend.owns(given) or (x.is_single and y.is_single)
        given = as_numbers(given, x.whole, title, backend) if is_flat else _assembled(given, x, y, title, backend)
    inputs, outputs = x.whole, y.whole
    shapes = [outputs.shape + inputs.shape, (outputs.size, inputs.size), *[inputs.shape] * (outputs.size == 1)]
    if (shape := tuple(given.shape)) not in shapes:
        raise WrongForm(f"The {title} has shape {shape}, but it must have shape {shapes[0]}.")

    def pull(cotangents: Parts) -> Parts:
        row = y.joined(cotangents).ravel()
        if is_operator:
            return x.split(_by_operator(given, row, inputs.size))
        matrix = given.reshape(outputs.size, inputs.size) if isinstance(given, np.ndarray) else given.tocsr()
        rows = np.flatnonzero(row)  # Those without weight are left out, so that a NaN in one spoils no other.
        return x.split(matrix[rows].conj().T @ row[rows])

    def push(tangents: Parts) -> Parts:
        return y.split(given.matvec(x.joined(tangents).ravel()))

    return Linear(pull, push if is_operator else lacking(NO_FORWARD_MODE))


def lacking(why: str) -> Callable[[Parts], Parts]:
    def product(_: Parts) -> Parts:
        raise Unsupported(why)

    return product


def _by_operator(operator: Any, row: NDArray[Any], size: int) -> Any:
    try:
        return operator.rmatvec(row)
    except NotImplementedError:
        return [np.vdot(operator.matvec(np.eye(1, size, i)[0]), row) for i in range(size)]


def _assembled(given: Any, x: Side, y: Side, title: str, backend: Backend) -> NDArray[Any]:
    pairs = [
        (*row, *column)
        for row in zip(y.leaves, y.values, strict=True)
        for column in zip(x.leaves, x.values, strict=True)
    ]
    names = [f"{dotted(output.path)}.{dotted(leaf.path)}".strip(".") for output, _, leaf, _ in pairs]
    blocks = []
    for block, name, (_, output, _, value) in zip(x.matched(given, names, title), names, pairs, strict=True):
        block = as_numbers(block, value, f"{title}'s block {name}", backend)
        if block.shape not in (wanted := output.shape + value.shape, (output.size, value.size)):
            raise WrongForm(f"The {title}'s block {name} has shape {block.shape}, but it must have shape {wanted}.")
        blocks.append(block.reshape(output.size, value.size))
    return np.block([blocks[start : start + len(x.leaves)] for start in range(0, len(blocks), len(x.leaves))])


def _is_float(value: Any) -> bool:
    return isinstance(value, float | complex)
