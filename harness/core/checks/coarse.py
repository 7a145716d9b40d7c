"""Where only differences in 16 bits are left, a few directions cannot speak for each block of rows or each output."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray

from gradconform.core.binding.vector import Vector
from gradconform.core.checks.sources import reference_of
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import REVERSE, Blocking, Claim, Confirmed, Evidence, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.exact_moves import Fits, fitted
from gradconform.core.numerics.limits import (
    COARSEST_RESOLUTION,
    DIRECTIONS,
    FLOAT32,
    MOST_ALONE,
    STANDARD_ERRORS,
    WIDE_SAFETY,
)
from gradconform.core.numerics.moves import natural_sizes, relative_move
from gradconform.core.protocols.slots import Slot

BLOCKS = 12  # A block then weighs less than the coarsest resolution.
DOUBT = (
    "The gradient of {words} does not match the differences, which are too coarse to prove a fault. "
    "A plain implementation as twin= would decide it."
)


def applies(trial: Trial) -> bool:
    return trial.subject.epsilon > FLOAT32 and not reference_of(trial).wide


def check_blocks(trial: Trial, evidence: Sequence[Evidence]) -> Iterator[Evidence]:
    """A kernel goes wrong in one tile, and most often in the last. `evidence` confirms every input."""
    slots = trial.subject.inputs.slots
    zero = {item.claim for item in evidence if isinstance(item, Confirmed) and item.is_zero}
    for i in _largest_arrays(trial) if applies(trial) else ():
        if slots[i].size > BLOCKS and Claim(REVERSE, slots[i].path) not in zero:
            claim, words = Claim("blocks of rows", slots[i].path), _worst_block(trial, i)
            yield Blocking(claim, DOUBT.format(words=words)) if words else Confirmed(claim)


def check_output(trial: Trial, claim: Claim) -> Evidence | None:
    """For a trial whose cotangent has weight on one output. None if random moves cannot decide it."""
    inputs, rng, fits = trial.subject.inputs, trial.rng("output moves"), {}
    for i in _largest_arrays(trial):
        fits[i] = _fitted(trial, (relative_move(trial.point, rng).only([i]) for _ in range(DIRECTIONS)))
    whole = Fits(*np.concatenate(list(fits.values()), axis=1))
    size = norm(whole.claimed + whole.error)
    for i, (claimed, error, noise) in fits.items():
        # Kinks that the moves cross tilt a slope, but not by half of it.
        if norm(error) > max(WIDE_SAFETY * norm(noise), norm(claimed + error) / 2, _share(trial) * size):
            worst, is_zero = int(np.abs(error).argmax()), not trial.first.gradient.extent[i]
            message = "This output moves with this argument, but no gradient passes between them."
            finding = Finding(
                kind="zeroed-gradient" if is_zero else "wrong-gradient",
                message=f"{message if is_zero else 'The gradient is wrong.'} The numbers are for a random move.",
                argument=inputs.slots[i].path,
                output=claim.array,
                observed=float(claimed[worst]),
                expected=float(claimed[worst] + error[worst]),
                bound=STANDARD_ERRORS * float(noise[worst]),
                observed_by="reverse mode",
                expected_by="finite differences",
                advice="Look for a cotangent that the rule ignores, or leave this output out with ignore=.",
            )
            return Refuted(Claim(REVERSE, inputs.slots[i].path), finding)
    is_whole = len(fits) == len(inputs.slots)
    return Confirmed(claim) if is_whole and max(norm(whole.error), norm(whole.noise)) < _share(trial) * size else None


def _largest_arrays(trial: Trial) -> list[int]:
    slots = trial.subject.inputs.slots
    return sorted(sorted(range(len(slots)), key=lambda i: -slots[i].size)[:MOST_ALONE])  # at up to 120 calls each


def _share(trial: Trial) -> float:
    return max(COARSEST_RESOLUTION, trial.options.accuracy)


def _fitted(trial: Trial, directions: Iterable[Vector]) -> Fits:
    return fitted(reference_of(trial).truth, trial.point, trial.cotangent, trial.first.gradient, directions)


def _blocks(slot: Slot) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each block in words, and as a mask."""
    count = int(np.prod(slot.shape[:-1])) if len(slot.shape) > 1 else slot.shape[0]
    rows = np.arange(slot.size) // (slot.size // count)
    one, many = ("row", "rows") if len(slot.shape) > 1 else ("entry", "entries")
    edges = np.unique(np.linspace(0, count, BLOCKS + 1).astype(int)).tolist()
    for start, stop in dict.fromkeys([(count - 1, count), (0, 1), *pairwise(edges)]):
        words = f"{one} {start}" if stop == start + 1 else f"{many} {start} to {stop - 1}"
        yield f"{words} of {slot.path}", (start <= rows) & (rows < stop)
    if len(slot.shape) > 1:
        yield f"the last column of {slot.path}", np.diff(rows, append=count) > 0


def _worst_block(trial: Trial, array: int) -> str:
    """Each block moves along the signs of its gradient. This names the worst, if its slope is off by too much."""
    space, gradient = trial.subject.inputs.take([array]), trial.first.gradient.finite
    move = np.asarray(relative_move(trial.point, trial.rng("blocks"), gradient).take([array]))
    names, masks = zip(*_blocks(space.slots[0]), strict=True)
    move /= np.abs(move) / np.asarray(trial.point.map(natural_sizes, trial.point.typical).take([array])) + (move == 0)
    move = np.nan_to_num(move)
    fits = _fitted(trial, (gradient.full(0.0).updated([array], space.vector(mask * move)) for mask in masks))
    terms = np.abs(np.asarray(gradient.take([array])) * move)
    effects = np.maximum(fits.claimed, terms.mean() * np.sqrt(np.sum(masks, axis=1)))
    excess = np.nan_to_num(np.abs(fits.error) / (_share(trial) * effects + STANDARD_ERRORS * fits.noise), posinf=0)
    return names[int(excess.argmax())] if excess.max() > 1 else ""
