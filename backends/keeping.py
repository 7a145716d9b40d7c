"""Putting back what the calls of a check change in the user's models, arrays and random generators."""

import math
import random
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradconform.backends.reachable import Found, Items, is_array, is_proxy, reach
from gradconform.backends.spill import Spill
from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import Refusal
from gradconform.core.protocols.backend import Backend, Snapshot

# The copies that stay in memory. Running statistics, codebooks and queues fit many times over. A data set or the
# weights of a large model could take more memory than the check itself needs, so they are copied to a file.
MOST_ENTRIES = 2**25


class _Saved(NamedTuple):
    found: Found
    snapshot: Snapshot


class Kept:
    """The state that some objects lead to, as it is now.

    Models, arrays and generators are always put back. Plain values are left, since they may be a log of the calls. But
    if an array outside a model has changed, they go back with it: they may be its count of updates, or a cache's key.
    """

    def __init__(
        self, roots: Iterable[Any], backend: Backend, *, leave: Collection[int] = (), whole_models: bool = False
    ) -> None:
        """With `whole_models`, the arrays of models stay in memory whatever their size."""
        self._backend = backend
        reached = reach(roots, backend, leave)
        self._holders = [(found, holder, holder.read()) for found, holder in reached.holders]
        objects = list({id(found.value): found for found in reached.objects}.values())
        arrays = [found for found in objects if is_array(found.value, backend)]
        self._generators = [one for found in objects if (one := _generator(found.value, backend))]
        self._arrays: list[_Saved] = []
        self._spill, room = Spill(), MOST_ENTRIES
        for found in sorted(arrays, key=self._priority):
            size = 0 if whole_models and found.in_model else _size(found.value)
            with suppress(Refusal):  # It cannot be read, as when it is a tracer, so no call can write to it either.
                if size > room:
                    snapshot = (access := _access(found.value, backend)) and self._spill.saved(*access)
                elif snapshot := guarded(_snapshot, found.value, backend):
                    room -= size
                if snapshot:
                    self._arrays.append(_Saved(found, snapshot))

    def restore(self) -> None:
        """Undo the changes."""
        changed = [(found, holder, then) for found, holder, then in self._holders if _differs(holder.read(), then)]
        written = [saved for saved in self._arrays if saved.snapshot.has_changed()]
        # The variables, other than models, under which an array has been written to or replaced.
        names = {found.name for found, _ in written if not found.in_model}
        for found, holder, then in changed:
            now = holder.read()
            if not found.in_model and any(self._was_replaced(item, now.get(key)) for key, item in then.items()):
                names.add(found.name)
        for found, holder, then in changed:
            if found.in_model or found.name in names or (names and not found.library_levels):
                holder.write(then)
        for snapshot in (*(saved.snapshot for saved in written), *self._generators):
            snapshot.restore()

    def _was_replaced(self, then: Any, now: Any) -> bool:
        return now is not then and is_array(then, self._backend)

    def _priority(self, found: Found) -> tuple[bool, int]:
        """A forward pass is likeliest to write to a small array that is not trained."""
        is_trained = self._backend.owns(found.value) and self._backend.requires_gradient(found.value)
        return is_trained, _size(found.value)


class _Values:
    """The values of an array that can be read as NumPy's and overwritten."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        self._read, self._write, self._values = read, write, np.array(read())

    def has_changed(self) -> bool:
        return np.asarray(self._read()).tobytes() != self._values.tobytes()

    def restore(self) -> None:
        self._write(self._values)


class _State:
    """The state of a random generator."""

    def __init__(self, state: Any, write: Callable[[Any], None]) -> None:
        self._state, self._write = state, write

    def has_changed(self) -> bool:
        return True

    def restore(self) -> None:
        self._write(self._state)


def _snapshot(array: Any, backend: Backend) -> Snapshot | None:
    if not isinstance(array, np.ndarray) and (own := backend.snapshot(array)):
        return own
    return (access := _access(array, backend)) and _Values(*access)


def _access(array: Any, backend: Backend) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
    """How to read its values and how to overwrite them, if they can be overwritten."""
    if isinstance(array, np.ndarray):
        is_own = type(array) is np.ndarray and array.flags.writeable and not array.dtype.hasobject
        return (lambda: array, partial(np.copyto, array)) if is_own else None
    if type(backend).assign is Backend.assign or backend.is_sparse(array):
        return None
    return partial(backend.to_numpy, array), partial(backend.assign, array)


def _generator(value: Any, backend: Backend) -> Snapshot | None:
    if type(value) is np.random.Generator:
        return _State(value.bit_generator.state, lambda state: setattr(value.bit_generator, "state", state))
    if type(value) is np.random.RandomState:
        return _State(value.get_state(legacy=False), value.set_state)
    if type(value) is random.Random:
        return _State(value.getstate(), value.setstate)
    return None if is_proxy(value) or is_array(value, backend) else backend.snapshot(value)


def _size(array: Any) -> int:
    """An array without a shape, as in a layer that has yet to make its weights, counts as too large to copy."""
    try:
        return guarded(lambda: math.prod(map(int, array.shape)))
    except Refusal:
        return MOST_ENTRIES + 1


def _differs(now: Items, then: Items) -> bool:
    return len(now) != len(then) or any(key not in now or now[key] is not item for key, item in then.items())
