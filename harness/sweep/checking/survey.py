"""A first look at a recorded call: how far it can be cut down, and which of its arrays are there to be differentiated.

A sweep cannot read documentation. So an array that no caller has differentiated is taken for a setting if it gets no
gradient at all, and for data if it lies on the edge of its domain.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.door import answer, guarded
from gradconform.core.checks.trial import NEAR
from gradconform.core.contract.errors import Refusal, SubjectRaised
from gradconform.core.contract.results import listed
from gradconform.sweep.call import Call, fleshed_out
from gradconform.sweep.checking.point import Point, Probe
from gradconform.sweep.checking.slopes import random_weights
from gradconform.sweep.checking.traits import HERMITIAN, SYMMETRIC, Traits

SMALL = 256  # entries: a call with no more than these takes as long to check as any smaller one
ROWS, LENGTH = 2, 8  # that a batch and any other axis are cut to; 8 leaves room for a kernel of 7
MOST_ALONE = 8  # arrays that are tried one by one; more are tried by argument
SETTING = "No test differentiates {}, and no gradient reaches it. It is taken for a setting, and not checked."
DATA = "No test differentiates {}, and it lies on the edge of its domain. It is taken for data, and not checked."
STATE = "The call overwrites {}. It is taken for state, and not checked."
REFUSED = "{} cannot be differentiated: {}"


class Survey(NamedTuple):
    point: Point  # It may have no array left to vary.
    notes: tuple[str, ...]  # on each array that is left out
    masked: int = 0  # how many numbers of the output are not finite


def point_of(call: Call, traits: Traits) -> Point:
    """With every array that can be differentiated."""
    paths = {i: call.arrays[i].path for i in call.floating}
    symmetric, hermitian = ({i for i in paths if one in traits.of(paths[i])} for one in (SYMMETRIC, HERMITIAN))
    tracked = frozenset(i for i, path in paths.items() if path in traits.tracked)
    return Point(call, tuple(paths), frozenset(symmetric | hermitian), frozenset(hermitian), tracked)


def survey(call: Call, traits: Traits, rng: np.random.Generator) -> Survey:
    """Raises a Refusal if the call cannot be made again."""
    point = point_of(call, traits)
    point = next((one for one in _smaller(point, traits) if _is_finite(one)), point)
    notes, refusal = list[str](), _refusal(point)
    if refusal:
        refusals = {group: why for group in _groups(point) if (why := _refusal(point.only(group)))}
        notes += [REFUSED.format(listed(point.paths(group)), why) for group, why in refusals.items()]
        if not (point := point.without(i for group in refusals for i in group)).varied:
            _require_repeatable(point)
            return Survey(point, tuple(notes))
    probe = Probe(point)
    point = replace(point, is_random=probe.is_random)
    left_out = dict(_not_for_gradients(Probe(point) if point.is_random else probe, rng))
    left_out |= dict.fromkeys(guarded(_overwritten, point), STATE)
    for words in dict.fromkeys(left_out.values()):
        notes.append(words.format(listed(point.paths(i for i in left_out if left_out[i] is words))))
    if symmetric := point.paths(point.symmetric.intersection(point.without(left_out).varied)):
        notes.append(f"Checked for symmetric changes only, since the tests pass nothing else: {listed(symmetric)}.")
    return Survey(point.without(left_out), tuple(notes), int((~np.isfinite(probe.y)).sum()))


def is_setting(point: Point, position: int, rng: np.random.Generator) -> bool:
    """The same question for an array that is differentiated alone. An object may decide that as it is made."""
    probe = answer(Probe, point.only([position]))
    return not isinstance(probe, Refusal) and (position, SETTING) in _not_for_gradients(probe, rng)


def _smaller(point: Point, traits: Traits) -> Iterator[Point]:
    """The call with all its long axes cut, and then with only its batch cut. Axes of one length stay alike."""
    call = point.call
    largest = max((call.arrays[i].values for i in point.varied), key=np.size)
    if sum(call.arrays[i].values.size for i in point.varied) <= SMALL:
        return
    is_batch = largest.ndim > 1 and largest.shape.count(len(largest)) == 1 and len(largest) > ROWS
    batch = {len(largest): ROWS} if is_batch else {}
    others = {length: LENGTH for one in call.arrays for length in one.values.shape if length > LENGTH}
    for lengths in filter(None, [others | batch, batch if others.keys() - batch.keys() else {}]):
        cuts = {i: _cut(one.values, lengths) for i, one in enumerate(call.arrays)}
        if traits.allow(smaller := call.holding(cuts), point.varied):
            yield replace(point, call=smaller)


def _cut(values: np.ndarray, lengths: dict[int, int]) -> np.ndarray:
    return values[tuple(slice(lengths.get(length)) for length in values.shape)]


def _is_finite(point: Point) -> bool:
    return not isinstance(probe := answer(Probe, point), Refusal) and bool(np.isfinite(probe.y).all())


def _refusal(point: Point) -> Refusal | None:
    """Why it has no gradient. A backward pass that is there and raises is a fault, and is left to the checks."""
    try:
        probe = Probe(point)
        pull = probe.pullback(probe.x)
    except Refusal as refusal:
        return Refusal(str(refusal))
    try:
        pull(np.ones_like(probe.y))
    except Refusal as refusal:
        if not isinstance(refusal, SubjectRaised) or point.backend.is_gap(refusal.error):
            return Refusal(str(refusal))
    return None


def _require_repeatable(point: Point) -> None:
    own = [i for i in point.call.floating if not point.call.arrays[i].is_numpy]
    if own:
        Probe(replace(point, varied=tuple(own)))


def _overwritten(point: Point) -> list[int]:
    """The attributes that the call sets, as a layer does that initialises itself from its first batch."""
    attributes = [i for i in point.varied if "." in point.call.arrays[i].path and not point.call.arrays[i].is_numpy]
    if not attributes:
        return []
    arrays, framework = point.arrays(), point.framework
    point.call.target.call(*fleshed_out(point.call.skeleton, arrays))
    return [i for i in attributes if not np.array_equal(framework.copy(arrays[i]), point.call.arrays[i].values, True)]


def _groups(point: Point) -> list[tuple[int, ...]]:
    groups: dict[str, tuple[int, ...]] = {}
    for i, path in zip(point.varied, point.paths(), strict=True):
        name = path if len(point.varied) <= MOST_ALONE else path.replace("[", ".").partition(".")[0]
        groups[name] = (*groups.get(name, ()), i)
    return list(groups.values())


def _not_for_gradients(probe: Probe, rng: np.random.Generator) -> Iterator[tuple[int, str]]:
    """The position of each setting and of each array of data, with the words for it."""
    point, is_finite = probe.point, np.isfinite(probe.y)
    weights, move = random_weights(rng, len(probe.y)) * is_finite, random_weights(rng, len(probe.x)) * probe.sizes

    def gradient(x: np.ndarray) -> np.ndarray:
        found = answer(lambda: probe.pullback(x)(weights))
        return np.full_like(x, np.nan) if isinstance(found, Refusal) else found

    untracked = [i for i in point.varied if i not in point.tracked]
    here = gradient(probe.x) if untracked else probe.x
    for i, own in ((i, probe.owners == i) for i in untracked):
        step = np.sqrt(probe.subject.epsilon) * move * own
        sides = np.array([probe.value(probe.x + sign * step)[is_finite] for sign in (1, -1)])
        is_cut_off = not here[own].any() and (sides != probe.y[is_finite]).any()
        if not np.isfinite(sides).all():
            yield i, DATA
        elif is_cut_off and not np.nan_to_num(gradient(probe.x + NEAR[0] * move * own)[own]).any():
            yield i, SETTING
