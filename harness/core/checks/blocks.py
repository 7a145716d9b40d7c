"""Where differences are coarse, a few directions cannot speak for a whole array, so its rows are moved in blocks.

A kernel goes wrong in one tile, and most often in the last. Each block is moved along the signs of its gradient, by
amounts that the array's type holds exactly, so that only the rounding of the values is noise.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gradconform.core.binding.space import Slot
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import REVERSE, Blocking, Claim, Confirmed, Evidence
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT32, STANDARD_ERRORS
from gradconform.core.numerics.line import natural_sizes, project
from gradconform.core.protocols.vectors import Vector, finite, random_weights, zeros

BLOCKS = 12  # A block then weighs less than the coarsest resolution.
MOST_ARRAYS = 8  # The largest, at 120 calls each.
# As shares of each entry: from four ulps of bfloat16 to where a cubic still fits. Two are left over to show the noise.
STEPS = 2.0 ** -np.array([5.0, 4.0, 3.0, 2.5])
DOUBT = (
    "The gradient of {words} does not match the differences, which are too coarse to prove a fault. "
    "A plain implementation as twin= would decide it."
)


def check(trial: Trial, evidence: Sequence[Evidence]) -> Iterator[Evidence]:
    """`evidence` confirms every input."""
    if trial.options.twin or trial.subject.epsilon <= FLOAT32 or trial.examination.wide:
        return
    slots = trial.subject.inputs.slots
    moving = {
        item.claim.array
        for item in evidence
        if isinstance(item, Confirmed) and item.claim.about == REVERSE and not item.is_zero
    }
    arrays = [i for i, slot in enumerate(slots) if slot.path in moving and slot.size > BLOCKS]
    for i in sorted(arrays, key=lambda i: -slots[i].size)[:MOST_ARRAYS]:
        claim, words = Claim("blocks of rows", slots[i].path), _mismatch(trial, i)
        yield Blocking(claim, DOUBT.format(words=words)) if words else Confirmed(claim)


def _blocks(slot: Slot) -> Iterator[tuple[str, Vector]]:
    """Each block in words, and as a mask."""
    count = int(np.prod(slot.shape[:-1])) if len(slot.shape) > 1 else slot.shape[0]
    rows, noun = np.arange(slot.size) // (slot.size // count), "rows" if len(slot.shape) > 1 else "entries"
    edges = np.unique(np.linspace(0, count, BLOCKS + 1).astype(int)).tolist()
    for start, stop in dict.fromkeys([(count - 1, count), (0, 1), *zip(edges, edges[1:], strict=False)]):
        yield f"{noun} {start} to {stop - 1} of {slot.path}", (start <= rows) & (rows < stop)
    if len(slot.shape) > 1:
        yield f"the last column of {slot.path}", np.diff(rows, append=count) > 0


def _mismatch(trial: Trial, array: int) -> str:
    """The block whose slope is furthest from its gradient's, if any is by more than the coarsest resolution."""
    inputs = trial.subject.inputs
    span, slot = inputs.spans[array], inputs.slots[array]
    gradient, sizes = np.array(finite(trial.first.gradient[span])), np.array(natural_sizes(inputs, trial.point)[span])
    signs = np.sign(np.where(gradient == 0, random_weights(trial.rng("blocks"), slot.size), gradient))
    names, masks = zip(*_blocks(slot), strict=True)
    errors = np.array([[_error(trial, span, step * mask * signs * sizes) for step in STEPS] for mask in masks])
    is_measured = np.isfinite(errors).all(axis=1)
    design = np.stack([STEPS, STEPS**3], axis=1)
    inverse = np.linalg.pinv(design)
    fits = finite(errors) @ inverse.T
    squares = np.square(finite(errors) - fits @ design.T).sum(axis=1) / (len(STEPS) - 2)
    # Two spare values understate a block's noise half of the time, so it gets at least what is usual.
    noise = np.sqrt(np.maximum(squares, squares.mean())) * np.linalg.norm(inverse[0])
    terms = np.abs(gradient) * sizes
    effects = np.array([max(terms[mask].sum(), terms.mean() * np.sqrt(mask.sum())) for mask in masks])
    share = max(COARSEST_RESOLUTION, trial.options.accuracy)
    excess = np.where(is_measured, np.abs(fits[:, 0]) / (share * effects + STANDARD_ERRORS * noise), 0.0)
    return names[int(excess.argmax())] if excess.max() > 1 else ""


def _error(trial: Trial, span: slice, part: Vector) -> float:
    """Half of the change in the weighted outputs across a move, less what the gradient says."""
    inputs, truth, move = trial.subject.inputs, trial.truth[0], zeros(len(trial.point))
    move[span] = part
    # A number's spacing shrinks towards zero, so a move that is exact outwards is exact inwards too.
    outwards = np.where(trial.point < 0, -1.0, 1.0) * np.abs(move)
    move = np.sign(move) * np.abs(finite(inputs.rounded(trial.point + outwards) - trial.point))
    change = (truth.value_or_nan(trial.point + move) - truth.value_or_nan(trial.point - move)) / 2
    return float(project(trial.cotangent[None], change)[0] - project(move[None], finite(trial.first.gradient))[0])
