"""The inputs at which one function is checked: some of its recorded calls, and special points made from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, islice
from typing import Any

import numpy as np

from gradconform.core.checks.trial import NEAR
from gradconform.core.numerics.limits import FLOAT32
from gradconform.core.protocols.slots import EPSILON
from gradconform.sweep.call import Call
from gradconform.sweep.checking.traits import QUATERNION, UNITS, Traits, Values
from gradconform.sweep.recording.features import TRACKED
from gradconform.sweep.verdict import NEARBY, RECORDED

FEWEST_CALLS, MOST_CALLS = 2, 8  # that are checked as they were recorded
MOST_SOURCES = 3  # of those, that points are made from
MOST_CHANGED = 3  # arguments of a call, of which one at a time gets a special value
MOST_MADE = 12
LARGEST_MATRIX = 8  # Beyond this, two equal axes are those of an image and not of a transform.

Make = Callable[[Call], dict[int, Values]]  # gives the new values of some arrays, by position


@dataclass(frozen=True)
class Step:
    variant: str
    source: int  # the position of its call among those that are chosen
    make: Make | None = None
    changed: tuple[int, ...] = ()  # the arrays that are special there
    words: str = ""  # on what is changed


def chosen_calls(calls: Sequence[Call]) -> list[Call]:
    """As few as show every feature. The first is the most ordinary one."""
    wide = [call for call in calls if all(EPSILON[call.arrays[i].form.dtype] <= FLOAT32 for i in call.floating)]
    pool = sorted(wide or calls, key=lambda call: (-round(_variety(call), 1), call.size, call.test))
    chosen, seen = [pool.pop(0)], set[Any]()

    def news(call: Call) -> tuple[int, int]:
        """A setting counts for more than anything about an array, since it chooses the code that runs."""
        features: Any = call.features - seen
        return sum(one[1] == "value" for one in features), sum(one[1] != TRACKED for one in features)

    while pool and len(chosen) < MOST_CALLS:
        seen |= chosen[-1].features
        best = max(range(len(pool)), key=lambda i: news(pool[i]))
        if len(chosen) >= FEWEST_CALLS and not any(news(pool[best])):
            break
        chosen.append(pool.pop(best))
    return chosen


def steps_for(calls: Sequence[Call], traits: Traits) -> list[Step]:
    """The recorded calls come first, since a fault there matters most."""
    sources: dict[Any, int] = {}
    for i, call in enumerate(calls):
        features: Any = call.features
        sources.setdefault(frozenset(one for one in features if one[1] == "value"), i)
    made = (step for i in islice(sources.values(), MOST_SOURCES) for step in _made_from(calls[i], i, traits))
    beside = Step(NEARBY, 0, words="every entry moved a little")
    return [*(Step(RECORDED, i) for i in range(len(calls))), beside, *islice(made, MOST_MADE)]


def _made_from(call: Call, source: int, traits: Traits) -> Iterator[Step]:
    # The arguments themselves come before the weights of a model.
    arrays = sorted(call.floating, key=lambda i: (call.arrays[i].path.count("."), i))[:MOST_CHANGED]
    paths = {i: call.arrays[i].path.replace('"', "").replace("/", ".") for i in arrays}

    def special(kind: str, words: str, make: Make, *changed: int) -> Step:
        variant = "-".join([kind, *(paths[i] for i in changed)])
        return Step(variant, source, make, changed, words.format(*(call.arrays[i].path for i in changed)))

    steps = [special("zero", "{} set to zero", partial(_changed, np.zeros_like, i), i) for i in arrays]
    steps += [special("equal", "{1} set to {0}", partial(_equal, *pair), *pair) for pair in combinations(arrays, 2)]
    for i in arrays:
        identities = _identities(call.arrays[i].values, traits.of(call.arrays[i].path))
        steps += [special("identity", "{} set to the identity", partial(_changed, one, i), i) for one in identities]
    steps += [special("tie", "a tie in {}", partial(_changed, _tied, i), i) for i in arrays[: not source]]
    for step in steps:
        values = step.make(call) if step.make else {}
        is_new = any(not np.array_equal(new, call.arrays[i].values) for i, new in values.items())
        if is_new and traits.allow(call.holding(values), values):
            yield step


def _changed(change: Callable[[Values], Values], array: int, call: Call) -> dict[int, Values]:
    return {array: change(call.arrays[array].values)}


def _equal(first: int, second: int, call: Call) -> dict[int, Values]:
    a, b = call.arrays[first].values, call.arrays[second].values
    return {second: a} if a.shape == b.shape and np.iscomplexobj(a) == np.iscomplexobj(b) else {}


def _identities(values: Values, traits: set[str]) -> list[Callable[[Values], Values]]:
    """That of a matrix, or of a quaternion in either order."""
    rows, columns = (0, 0, *values.shape)[-2:]
    if 1 < rows <= LARGEST_MATRIX and columns in (rows, rows + 1):
        return [lambda x: np.broadcast_to(np.eye(*x.shape[-2:]), x.shape)]
    if columns == QUATERNION or (1 < columns <= LARGEST_MATRIX and traits & UNITS.keys()):
        return [partial(_along_axis, 0), partial(_along_axis, -1)]
    return []


def _along_axis(axis: int, values: Values) -> Values:
    return np.broadcast_to(np.eye(values.shape[-1])[axis], values.shape)


def _tied(values: Values) -> Values:
    tied = values.copy()
    if values.ndim and values.shape[-1] > 1:
        tied[..., 1] = tied[..., 0]
    return tied


def nearby(call: Call, traits: Traits) -> Call:
    """Tests like round numbers, at which many functions have kinks. Each entry keeps its sign."""
    rng = np.random.default_rng(0)
    arrays = {i: call.arrays[i].values for i in call.floating if not traits.of(call.arrays[i].path)}
    factors = {i: rng.uniform(1 - NEAR[0], 1, x.shape) for i, x in arrays.items()}
    return call.holding({i: np.where(x == 0, NEAR[0], x) * factors[i] for i, x in arrays.items()})


def _variety(call: Call) -> float:
    """The share of its floating entries that differ from all the others."""
    values = np.concatenate([call.arrays[i].values.real.ravel()[:1000] for i in call.floating])
    return len(np.unique(values[np.isfinite(values) & (values != 0)])) / len(values)
