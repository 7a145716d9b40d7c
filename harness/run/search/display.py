"""A failing input as text, with digits enough to type it in again."""

from typing import Any

import numpy as np

from gradconform.core.binding.function import Binding
from gradconform.core.binding.vector import Numbers
from gradconform.core.contract.results import entry
from gradconform.core.protocols.slots import Slot
from gradconform.run.search.places import spans_of
from gradconform.run.search.simplify import changed

MOST_ENTRIES = 36  # of an array that is shown whole
MOST_EDITS = 6  # of a larger one, that are shown one by one
LONGEST_REPR = 400


def show_point(binding: Binding, given: Numbers) -> list[str]:
    """The arrays that differ from the given ones."""
    space, point = binding.inputs, np.asarray(binding.point)
    parts = [(slot, point[span], given[span]) for slot, span in zip(space.slots, spans_of(space), strict=True)]
    lines = [_array(slot, slot.view(new), slot.view(old)) for slot, new, old in parts if len(changed(new, old))]
    return lines + ["and the other arrays as given"] * (len(lines) < len(parts))


def show_arguments(names: list[str], args: tuple[Any, ...]) -> list[str]:
    """Arguments that a user's strategy has made."""
    with np.printoptions(floatmode="unique", threshold=MOST_ENTRIES):
        return [
            f"{name} = {' '.join(repr(arg).split()):.{LONGEST_REPR}}" for name, arg in zip(names, args, strict=True)
        ]


def _array(slot: Slot, values: np.ndarray, given: np.ndarray) -> str:
    if values.size <= MOST_ENTRIES:
        return f"{slot.path} = {_literal(slot, values)}"
    edits = [tuple(map(int, index)) for index in np.argwhere((values != given) & ~np.isnan(given))[: MOST_EDITS + 1]]
    if len(edits) <= MOST_EDITS:
        settings = ", ".join(f"{entry(slot.path, index)} = {_literal(slot, values[index])}" for index in edits)
        return f"{settings}, and the rest of {slot.path} as given"
    if (values == values.flat[0]).all():
        return f"{slot.path} = {_literal(slot, values.flat[0])} in every entry"
    start = _literal(slot, values.ravel()[:MOST_EDITS])[:-1]
    return f"{slot.path} = {start}, ...] of shape {slot.shape}"


def _literal(slot: Slot, values: Any) -> str:
    if np.ndim(values):
        return f"[{', '.join(_literal(slot, part) for part in values)}]"
    return str(np.dtype(slot.dtype).type(values) if hasattr(np, slot.dtype) else values)
