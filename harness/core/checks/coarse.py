"""Where only differences in 16 bits are left, a few directions cannot speak for each block of rows or each output."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from gradconform.core.binding.space import Slot
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.evidence import REVERSE, Blocking, Claim, Confirmed, Evidence, Refuted
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.exact_moves import Fits, fitted
from gradconform.core.numerics.ladder import WIDE_SAFETY
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT32, STANDARD_ERRORS
from gradconform.core.numerics.line import natural_sizes
from gradconform.core.protocols.vectors import Mask, Vector, finite, norm, random_weights, zeros

BLOCKS = 12  # A block then weighs less than the coarsest resolution.
MOST_ARRAYS = 8  # The largest, at up to 120 calls each.
DIRECTIONS = 4  # for each array: together they show a third of its error or more, 98 times in 100
DOUBT = (
    "The gradient of {words} does not match the differences, which are too coarse to prove a fault. "
    "A plain implementation as twin= would decide it."
)


def applies(trial: Trial) -> bool:
    return trial.subject.epsilon > FLOAT32 and not (trial.options.twin or trial.examination.wide)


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
    sizes = natural_sizes(inputs, trial.point)
    for i in _largest_arrays(trial):
        fits[i] = _fitted(trial, (inputs.only([i], sizes * random_weights(rng, len(sizes))) for _ in range(DIRECTIONS)))
    whole = Fits(*np.concatenate(list(fits.values()), axis=1))
    size = norm(whole.claimed + whole.error)
    for i, (claimed, error, noise) in fits.items():
        # Kinks that the moves cross tilt a slope, but not by half of it.
        if norm(error) > max(WIDE_SAFETY * norm(noise), norm(claimed + error) / 2, _share(trial) * size):
            worst, is_zero = int(np.abs(error).argmax()), not trial.first.gradient[inputs.spans[i]].any()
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
    return sorted(sorted(range(len(slots)), key=lambda i: -slots[i].size)[:MOST_ARRAYS])


def _share(trial: Trial) -> float:
    return max(COARSEST_RESOLUTION, trial.options.accuracy)


def _fitted(trial: Trial, directions: Iterable[Vector]) -> Fits:
    return fitted(trial.truth[0], trial.point, trial.cotangent, trial.first.gradient, directions)


def _blocks(slot: Slot) -> Iterator[tuple[str, Mask]]:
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
    inputs = trial.subject.inputs
    span, slot = inputs.spans[array], inputs.slots[array]
    gradient, sizes = np.array(finite(trial.first.gradient[span])), np.array(natural_sizes(inputs, trial.point)[span])
    signs = np.sign(np.where(gradient == 0, random_weights(trial.rng("blocks"), slot.size), gradient))
    names, masks = zip(*_blocks(slot), strict=True)

    def direction(mask: Mask) -> Vector:
        whole = zeros(inputs.size)
        whole[span] = mask * signs * sizes
        return whole

    fits, terms = _fitted(trial, map(direction, masks)), np.abs(gradient) * sizes
    effects = np.maximum(fits.claimed, terms.mean() * np.sqrt(np.sum(masks, axis=1)))
    excess = finite(np.abs(fits.error) / (_share(trial) * effects + STANDARD_ERRORS * fits.noise))
    return names[int(excess.argmax())] if excess.max() > 1 else ""
