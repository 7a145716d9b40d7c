"""Calls whose results are thrown away, and that differ from the judged call in as much as the function accepts.

State that a rule keeps in a shared place shows only if another call leaves something else there. Entries are put into
another order, and not drawn anew, so that an array keeps its range, its sums and its definiteness.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradconform.core.binding.subject import Pass, Subject
from gradconform.core.binding.tree import Change, Leaf
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import NEAR, Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.protocols.arrays import Arrays
from gradconform.core.protocols.backend import as_numpy
from gradconform.core.protocols.slots import LONG, Slot


class Elsewhere:
    """The calls of one script. They share the buffers of a model, as a user's calls do."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._backend, self._binding = trial, trial.backend, trial.binding
        self._buffers: dict[int, Any] = {}
        arguments, varied = trial.binding.arguments, trial.binding.copies.varied
        self._inputs = {slot.path for slot in trial.subject.inputs.slots}
        self._in_model = [arguments.leaves[i].in_model for i in varied]
        self._given = [leaf for leaf in (*arguments.leaves, *arguments.tree.constants) if not leaf.in_model]
        self._lengths = {length for slot in arguments.slots for length in slot.shape}
        has_buffers = any(leaf.in_model and leaf.fixed for leaf in (*arguments.leaves, *arguments.tree.constants))
        self.usual = self._changed(self._with_buffers) if has_buffers else trial.subject

    @property
    def has_constants(self) -> bool:
        """Whether there are any to change. A recording has its own, and a domain function may be about them."""
        trial = self._trial
        may_change = trial.subject is trial.eager and not callable(trial.options.domain)
        return may_change and any(leaf.path not in self._inputs for leaf in self._given)

    @property
    def with_other_constants(self) -> Subject:
        return self._changed(self._other_constant if self.has_constants else self._with_buffers, draws_anew=True)

    def passes(self, first: Arrays) -> list[Pass]:
        """Forward passes at other inputs: with the very parameters of `first`, if it has any, and with others."""
        inputs, made = self._trial.subject.inputs, []
        for keeps_model in (True, False) if any(self._in_model) and self._given else (False,):
            for function, point in self._candidates():
                pairs = zip(first, inputs.unpack(point), self._in_model, strict=True)
                with suppress(Refusal):
                    made.append(function.forward(tuple(a if keeps_model and is_kept else b for a, b, is_kept in pairs)))
                    break
        return made or [self.usual.forward_at(self._trial.neighbour.point)]

    def with_more_rows(self) -> Subject | None:
        """The function of its batch twice over, unless another length may be tied to that of the batch."""
        trial, shapes = self._trial, [shape for leaf in self._given if (shape := tuple(np.shape(leaf.value)))]
        is_safe = not (trial.options.is_by_hand or trial.options.domain or self._backend.traces or trial.entries > LONG)
        if not (shapes and is_safe and trial.subject is trial.eager):
            return None
        rows = shapes[0][0]
        if any(rows in shape[1:] or abs(shape[0] - rows) == 1 for shape in shapes):
            return None

        def doubled(leaf: Leaf, value: Any) -> Any:
            if leaf.in_model or tuple(np.shape(value))[:1] != (rows,):
                return value
            return (self._backend.xp.concat if self._backend.owns(value) else np.concatenate)([value, value])

        return self._changed(doubled)

    def _candidates(self) -> Iterator[tuple[Subject, Vector]]:
        reordered = near = self._trial.neighbour.point
        for i, slot in enumerate(near.slots):
            reordered = reordered.edited(i, partial(_reordered_part, slot))
        for function in (self.with_other_constants, self._changed(self._with_buffers, draws_anew=True)):
            yield from ((function, point) for point in (reordered, near))

    def _changed(self, change: Change, *, draws_anew: bool = False) -> Subject:
        trial = self._trial
        is_recorded = trial.subject is not trial.eager
        return trial.subject if is_recorded else self._binding.changed(trial.eager, change, draws_anew=draws_anew)

    def _with_buffers(self, leaf: Leaf, value: Any) -> Any:
        if not (leaf.in_model and leaf.fixed and self._backend.owns(value)) or self._backend.traces:
            return value
        if id(leaf.value) not in self._buffers:
            is_own = value is leaf.value
            self._buffers[id(leaf.value)] = self._like(leaf, as_numpy(self._backend, value)) if is_own else value
        return self._buffers[id(leaf.value)]

    def _other_constant(self, leaf: Leaf, value: Any) -> Any:
        if leaf.in_model or leaf.path in self._inputs:
            return self._with_buffers(leaf, value)
        if type(value) is float:
            return value * (1 - NEAR[0])
        if self._backend.owns(value) and (key := self._backend.another_key(value)) is not None:
            return key
        values = as_numpy(self._backend, leaf.value)
        if values.size < 2 or values.dtype.kind not in "biufc":
            return value * (1 - NEAR[0]) if values.dtype.kind == "f" and not self._trial.options.domain else value
        if values.dtype.kind in "fc":
            return self._like(leaf, _reordered(np, values, values.ndim))
        # Offsets must stay in order. Unlike sorted labels, they skip numbers, or end at the length of an axis.
        is_rising = _is_sorted(values) and values.dtype.kind != "b" and values[0] == 0
        are_offsets = is_rising and (values[-1] >= len(values) or int(values[-1]) in self._lengths)
        # Each column of a table of indices has a range of its own, so only the longest axis is reordered.
        return value if are_offsets else self._like(leaf, np.roll(values, 1, int(np.argmax(values.shape))))

    def _like(self, leaf: Leaf, values: NDArray[Any]) -> Any:
        backend, like = self._backend, leaf.value
        if not backend.owns(like):
            return backend.from_numpy(values, values.dtype.name) if values.dtype.kind in "fc" else values
        return backend.dressed(backend.from_numpy(np.array(values), backend.dtype(like), like), like)


def _reordered_part(slot: Slot, xp: Any, part: Any) -> Any:
    return _reordered(xp, part.reshape(slot.grid), len(slot.shape)).reshape(-1)


def _reordered(xp: Any, values: Any, axes: int) -> Any:
    """A grid of times stays as it is, since a solver that is sent backwards may never return."""
    is_grid = "complex" not in str(values.dtype) and _is_sorted(values) and len(values) > 2 and values[0] >= 0
    return values if is_grid or not axes else xp.roll(values, (1,) * axes, tuple(range(axes)))


def _is_sorted(values: Any) -> bool:
    return values.ndim == 1 and bool((values[:-1] <= values[1:]).all())
