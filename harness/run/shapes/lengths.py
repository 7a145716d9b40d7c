"""Which lengths to try: those at which a kernel meets a partial block, or has a path of its own."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count

import numpy as np

Shape = dict[int, int]  # the new length for each given one

# The most telling come first, since several axes share the count: 1 to 4, then either side of each power of two.
SPECIAL = (1, 3, 33, 2, 17, 65, 4, 7, 129, 31, 5, 63, 9, 15, 127, 257, 255)


def lengths_for(given: int) -> list[int]:
    """For one axis, in the order in which to try them."""
    power = 2 ** given.bit_length()
    near = given + 1, given - 1, power + 1, power - 1
    merged = [SPECIAL[0], near[0], *SPECIAL[1:4], near[1], *SPECIAL[4:], *near[2:]]
    return [length for length in dict.fromkeys(merged) if 0 < length != given]


def shapes(given: list[int], is_taken: Mapping[tuple[int, ...], bool], seed: int) -> Iterator[Shape]:
    """Each axis alone, and in turn with that all the axes that have been seen to vary. It never ends.

    `is_taken` says, for the shapes so far, whether the function takes them.
    """
    usual, rng = {length: length for length in given}, np.random.default_rng(seed)
    plans = {length: lengths_for(length) for length in given}
    free: dict[int, list[int]] = {}  # the lengths that each axis has taken on its own
    for turn in count():
        for axis, plan in plans.items():
            # Once the plan is through come odd lengths at random.
            length = plan[turn] if turn < len(plan) else 2 * int(rng.integers(max(axis, SPECIAL[2]))) + 1
            yield (shape := usual | {axis: length})
            if is_taken.get(tuple(shape.values())):
                free.setdefault(axis, []).append(length)
        if len(free) > 1 and (turn % 2 or len(free) > 2):
            ahead = {axis: plans[axis][(turn + 1) * len(free) % len(plans[axis]) :] for axis in free}
            yield usual | {axis: int(rng.choice((*free[axis], *ahead[axis][: len(free)]))) for axis in free}


def smallest(shape: Shape, fails: Callable[[Shape], bool]) -> Shape:
    """One that fails too, and in which no single axis could be shorter at any length that is tried."""
    before = None
    while shape != before:
        before = shape
        # The axes that are as given have had no part in it, and the others are then quicker to shrink.
        for axis in sorted(shape, key=lambda axis: shape[axis] != axis):
            shape = shape | {axis: _shortest(shape, axis, fails)}
    return shape


def _shortest(shape: Shape, axis: int, fails: Callable[[Shape], bool]) -> int:
    passing = 0
    for length in sorted({*(one for one in lengths_for(axis) if one < shape[axis]), shape[axis]}):
        if length == shape[axis] or fails(shape | {axis: length}):
            break
        passing = length
    while length - passing > 1:
        middle = (passing + length) // 2
        passing, length = (passing, middle) if fails(shape | {axis: middle}) else (middle, length)
    return length
