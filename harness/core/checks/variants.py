"""The backward calls that real losses make. A pullback is linear, so one confirmed cotangent answers them all."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

from gradconform.core.binding.door import guarded
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.pullbacks import Pullbacks, Variant, findings
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import Claim, Evidence, Unresolved, findings_of, until_refuted
from gradconform.core.contract.results import listed
from gradconform.core.numerics.limits import COARSEST_RESOLUTION, FLOAT32
from gradconform.core.protocols.arrays import Array, Arrays
from gradconform.core.protocols.slots import Slot

# A loss scaler starts at 2**16 and backs off while anything overflows. A scalar's cotangent here is a half.
LOSS_SCALES = (2.0**17, 2.0**14, 2.0**11, 2.0**8)
GROUP = "cotangents"  # of the probes that every function gets
MOST_PARTS = 4  # of the outputs that are used alone, and of the inputs that are trained alone
NONLINEAR = "A pullback must be linear in its cotangent. Look for a clamp, a cast, a threshold or a shortcut."
SKIPPED = "Look for a shortcut for zeros, and at how the entries that it keeps are matched with the saved ones."
ABSENT = "Take a missing cotangent as zero, and still handle the others."
FLAGS = (
    "Look for a wrong index into needs_input_grad, or a reentrant checkpoint none of whose inputs requires a gradient."
)
LAID_OUT = "Make the cotangent contiguous at the start of the rule, or pass all of its strides to the kernel."


def check(trial: Trial) -> list[Evidence]:
    pullbacks, evidence = Pullbacks(trial), list[Evidence]()

    def rows(make: Callable[[Trial], Iterator[Variant]]) -> list[Evidence]:
        return until_refuted({variant.name: partial(findings, pullbacks, variant) for variant in make(trial)})

    for make in TABLE:
        try:
            evidence += [] if findings_of(evidence) else rows(make)
        except Refusal as refusal:
            evidence.append(Unresolved(Claim(GROUP), summarise(refusal)))
    return evidence


def _scales(trial: Trial) -> Iterator[Variant]:
    outputs = trial.subject.outputs
    ones = trial.cotangent.map(lambda xp, weight: xp.sign(xp.abs(weight)))
    for i in (i for i, slot in enumerate(outputs.slots) if slot.is_complex):
        ones = ones.edited(i, lambda xp, part: xp.stack([part[::2], 0 * part[::2]], -1).reshape(-1))

    def scaled_up(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        for scale in LOSS_SCALES:
            is_held = outputs.rounded(scale * cotangent).is_finite
            if is_held and (gradient := pull(point, scale * cotangent)).is_finite_like(trial.first.gradient):
                return gradient / scale
        raise Refusal("it overflows, so a loss scaler would skip the step")

    def times(scale: float, pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return pull(point, scale * cotangent) / scale

    def of_ones(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        # A long sum of ones stalls in 16 bits, so there they are compared only with a multiple that rounds alike.
        if outputs.size == 1 or trial.subject.epsilon > FLOAT32 or pull.is_16_bit:
            return times(-0.5, pull, point, cotangent)
        return pull(point, outputs.rounded(cotangent - trial.cotangent)) + pull(point, trial.cotangent)

    def scaled_down(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        # As by a mean over 16,000 entries. Much less would fall below solvers' absolute tolerances.
        return times(1.0 if pull.is_16_bit else 1 / LOSS_SCALES[1], pull, point, cotangent)

    def nothing(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return trial.subject.inputs.full(0.0)

    words = "the cotangent is 1, as from loss.backward() or a sum"
    yield Variant("cotangents: ones", words, NONLINEAR, Pullbacks.__call__, of_ones, ones)
    yield Variant("cotangents: scaled up", "the loss is scaled up, as in mixed precision", NONLINEAR, scaled_up)
    words = "the cotangent is all zero"
    yield Variant("cotangents: all zero", words, NONLINEAR, Pullbacks.__call__, nothing, 0.0 * ones)
    if trial.subject.epsilon <= FLOAT32:  # Otherwise it may underflow, which is what loss scales are for.
        words = "the cotangent is small, as from the mean over a large batch"
        yield Variant("cotangents: scaled down", words, NONLINEAR, scaled_down, share=COARSEST_RESOLUTION)


def _zeros(trial: Trial) -> Iterator[Variant]:
    outputs, weights = trial.subject.outputs, trial.cotangent.weights(trial.rng("zero cotangents"))
    signs = trial.cotangent.map(lambda xp, _, weight: (xp.sign(weight) + 1) / 2, weights)

    def by_rows(slot: Slot, xp: Any, part: Any) -> Any:
        """The first third is zero, as under left padding, and then rows at random. The last is not."""
        rows = part.reshape(math.prod(slot.shape[:-1]) if len(slot.shape) > 1 else slot.size, -1)
        places = xp.cumsum(rows[:, :1] * 0 + 1, 0)
        is_kept = ((rows[:, :1] > 0) & (places > max(len(rows) // 3, 1))) | (places == len(rows))
        return ((0 * rows + 1) * is_kept).reshape(-1)

    def in_two_parts(mask: Vector, pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return pull(point, kept := mask * cotangent) + pull(point, cotangent - kept)

    if any(slot.size > 1 for slot in outputs.slots):
        words = "some rows of the cotangent are zero, as for padding or masked labels"
        mask = signs
        for i, slot in (pair for pair in enumerate(outputs.slots) if pair[1].size):
            mask = mask.edited(i, partial(by_rows, slot))
        yield Variant("cotangents: zero rows", words, SKIPPED, partial(in_two_parts, mask))
    if any(len(slot.shape) > 1 for slot in outputs.slots):
        words = "some entries of the cotangent are zero, as before a ReLU"
        yield Variant("cotangents: zero entries", words, SKIPPED, partial(in_two_parts, signs))


def _outputs(trial: Trial) -> Iterator[Variant]:
    outputs = trial.subject.outputs
    positions, forms = range(len(outputs.slots)), [(slot.shape, slot.dtype) for slot in outputs.slots]
    groups = [positions[i::MOST_PARTS] for i in positions[:MOST_PARTS]]

    def one_at_a_time(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        parts = (trial.subject.of_outputs(group).gradient(point, cotangent.take(group)) for group in groups)
        return reduce(Vector.__add__, parts)

    def shared(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return pull.arrays(point, one_for_each_form(cotangent))

    def copied(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return pull(point, outputs.pack(one_for_each_form(cotangent)))

    def one_for_each_form(cotangent: Vector) -> Arrays:
        arrays = outputs.unpack(cotangent)
        return tuple(arrays[forms.index(form)] for form in forms)

    if len(set(forms)) < len(forms) and trial.value.is_finite:
        words = "two outputs are added, and so get one cotangent array"
        yield Variant("cotangents: shared", words, "Look for a test of identity, or a write to it.", shared, copied)
    if len(groups) > 1 and not trial.options.is_by_hand:  # which always gets a whole cotangent
        yield Variant("cotangents: one output", "the loss leaves some of the outputs unused", ABSENT, one_at_a_time)


class _Subset(NamedTuple):
    name: str
    positions: Sequence[int]
    is_as_called: bool = False


def _inputs(trial: Trial) -> Iterator[Variant]:
    subject, inputs = trial.subject, trial.subject.inputs

    def observe(subset: _Subset, pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        with nullcontext() if subset.is_as_called else trial.backend.eagerly():
            return subject.partial_gradient(subset.positions, point, cotangent, may_share=pull.may_share)

    def expect(subset: _Subset, pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return pull(point, cotangent).only(subset.positions)

    for subset in _subsets(trial) if subject is trial.eager else ():
        paths = listed([inputs.slots[i].path for i in subset.positions])
        words = f"only these require one{', as in this call' * subset.is_as_called}: {paths}"
        pulls = partial(observe, subset), partial(expect, subset)
        yield Variant(f"trained inputs: {subset.name}", words, FLAGS, *pulls, is_other_code=True)


def _subsets(trial: Trial) -> Iterator[_Subset]:
    """Each array is trained beside each of its near neighbours frozen, in a number of passes that does not grow."""
    slots, leaves = trial.subject.inputs.slots, trial.binding.arguments.leaves
    every = range(len(slots))
    marked = tuple(i for i in every if trial.binding.arguments.is_trainable(slots[i].like))
    seen = {(), tuple(every), marked}
    if 0 < len(marked) < len(slots):
        yield _Subset("the caller's", marked, is_as_called=True)
    # A reentrant checkpoint is documented to need an input that requires a gradient.
    if len(slots) == 1 or trial.facts.transform_gap or trial.options.is_by_hand:
        return
    others = [tuple(i for i in every if not leaves[trial.binding.copies.varied[i]].in_model)]
    others += [tuple(i for i in every if i >> bit & 1 == side) for bit in range(2) for side in range(2)]
    others += combinations(every, 1) if len(slots) <= MOST_PARTS else []
    others += combinations(every, 2) if len(slots) < MOST_PARTS else []
    for number, positions in enumerate((one for one in dict.fromkeys(others) if one not in seen), start=1):
        yield _Subset(f"subset {number}", positions)


def _accumulation(trial: Trial) -> Iterator[Variant]:
    subject = trial.subject

    def twice(pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        cotangents = [subject.outputs.unpack(factor * cotangent) for factor in (-1, 2)]
        call = pull.is_first_look and trial.facts.call
        flat, arrays = call or (subject.ready_to_pull, subject.inside(subject.inputs.unpack(point)))
        held = guarded(trial.backend.accumulated, flat, arrays, cotangents)
        return pull(point, cotangent) if held is None else subject.inputs.pack(held)

    if trial.backend.accumulates:
        words = "a second backward pass adds to it, as in gradient accumulation"
        yield Variant("cotangents: second pass", words, "Add to .grad, or return the gradient.", twice)


def _layouts(trial: Trial) -> Iterator[Variant]:
    """In a model, a rule gets whatever the next operation's backward leaves: a slice, a transpose or a broadcast."""
    outputs = trial.subject.outputs

    def laid_out(lay_out: Callable[[Array], Array], cotangent: Vector) -> Arrays:
        return tuple(guarded(lay_out, array) for array in outputs.unpack(cotangent))

    def observe(lay_out: Callable[[Array], Array], pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        return pull.arrays(point, laid_out(lay_out, cotangent))

    def expect(lay_out: Callable[[Array], Array], pull: Pullbacks, point: Vector, cotangent: Vector) -> Vector:
        values = outputs.pack(laid_out(lay_out, cotangent))
        return pull(point, cotangent if values.equals(cotangent) else values)

    usual = outputs.unpack(trial.cotangent)
    for name, lay_out in guarded(trial.backend.layouts).items() if trial.wants("layouts") else ():
        if any(guarded(lay_out, array) is not array for array in usual):
            pulls = partial(observe, lay_out), partial(expect, lay_out)
            words = f"the cotangent is {name} in memory"
            yield Variant(f"layouts: {name} cotangent", words, LAID_OUT, *pulls, is_other_code=True)


TABLE = (_layouts, _scales, _zeros, _outputs, _inputs, _accumulation)
