"""The caller's own arrays give what the copies gave. This guards against whatever a copy may have lost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from gradconform.core.binding.door import guarded
from gradconform.core.binding.space import Space
from gradconform.core.binding.subject import Subject
from gradconform.core.binding.tree import Leaf
from gradconform.core.binding.vector import Vector
from gradconform.core.checks import trainables
from gradconform.core.checks.agreement import values_differ
from gradconform.core.checks.first_pass import overwritten
from gradconform.core.checks.pullbacks import backward_noise, beyond
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.evidence import Blocking, Claim, Confirmed, Evidence, Refuted, attempt
from gradconform.core.contract.results import Finding, listed
from gradconform.core.numerics.limits import REQUIRED_RESOLUTION, Tolerance
from gradconform.core.protocols.arrays import Array, Arrays

CLAIM = Claim("own arrays")
OTHER_VALUE = (
    "The function gives {output} the value {own:.8g} on your own arrays and {copied:.8g} on copies of them, so what "
    "was confirmed is another function. Look for something that depends on which object an array is, or on a mask."
)
ADVICE = "Look for a path that depends on which object an array is, on its memory, or on a hook."


def check(trial: Trial) -> list[Evidence]:
    is_own = any(slot.like is not None for slot in trial.binding.arguments.slots)
    return attempt([CLAIM], partial(_examine, trial)) if is_own else []


def _examine(trial: Trial) -> Iterator[Evidence]:
    backend, inputs, outputs = trial.backend, trial.eager.inputs, trial.eager.outputs
    last_given = _given_to_a_call(trial)
    if finding := next(_overwritten_views(trial, last_given), None):
        yield Refuted(CLAIM, finding)
        return
    function, first = _on_own_arrays(trial, last_given), _first_mentions(inputs)

    def arrays() -> Arrays:
        likes = {i: inputs.slots[i].like for i in sorted(set(first))}
        return tuple(
            inputs.take([i]).bare(trial.point.take([i]))[0] if like is None else _spared(trial, like)
            for i, like in likes.items()
        )

    # A pass gives the function the very arrays only if they require a gradient.
    is_marked = all(trial.binding.arguments.is_trainable(slot.like) for slot in inputs.slots)
    plain = None if is_marked else outputs.pack(function.evaluate(arrays()))
    returned, gradients = guarded(
        backend.own_gradient, function.ready_to_pull, arrays(), outputs.unpack(trial.cotangent)
    )
    if any(backend.dtype(array) != slot.dtype for array, slot in zip(returned, outputs.slots, strict=True)):
        raise Refusal("the function returns another type for them than for copies")
    value, found = plain or outputs.pack(returned), function.inputs.pack(gradients, may_share=True)
    del returned, gradients
    copied = trial.first if trial.subject is trial.eager else trial.call(trial.eager.forward_at(trial.point))
    copied = copied._replace(value=trial.value) if plain and trial.subject is trial.eager else copied
    share = Tolerance.of(trial.subject.epsilon, trial.options.accuracy).required_resolution
    if other := values_differ(trial, value, copied.value, share * copied.value.largest):
        yield Blocking(CLAIM, OTHER_VALUE.format(output=other.entry, own=other.observed, copied=other.expected))
    else:
        yield from _compare(trial, found if found.equals(copied.gradient) else found * 1.0, copied.gradient, first)


def _compare(trial: Trial, found: Vector, expected: Vector, first: list[int]) -> Iterator[Evidence]:
    """An array that is given twice gets the sum of what its mentions got as copies."""
    inputs, observed = trial.subject.inputs, expected.full(0.0).updated(sorted(set(first)), found)
    for i, earliest in ((i, earliest) for i, earliest in enumerate(first) if i != earliest):
        both = expected.take([earliest]) + expected.take([i])
        expected = expected.updated([earliest, i], both.joined(expected.take([i]).full(0.0)))
    differs = partial(beyond, trial, observed, expected, REQUIRED_RESOLUTION)
    if not (differs() and (difference := differs(backward_noise(trial)))):
        yield Confirmed(CLAIM)
        return
    if trainables.originals_read(trial):
        raise Refusal("the function also reads one of its arguments from elsewhere")
    mentions = [
        slot.path for slot, earliest in zip(inputs.slots, first, strict=True) if earliest == difference.entry.array
    ]
    message = "The gradient is right on copies of the arrays, and wrong on the caller's own."
    message += f" These are one array: {listed(mentions)}." * (len(mentions) > 1)
    fields = {"observed_by": "own arrays", "expected_by": "copies", "advice": ADVICE}
    yield Refuted(CLAIM, difference.in_gradient(difference.kind, message, trial.cotangent, **fields))


def _first_mentions(inputs: Space) -> list[int]:
    first: dict[int, int] = {}
    return [i if slot.like is None else first.setdefault(id(slot.like), i) for i, slot in enumerate(inputs.slots)]


def _given_to_a_call(trial: Trial) -> dict[str, Array]:
    """By path, the arrays that the binding makes itself, as a pass leaves them. Without any, no pass is made."""
    binding, given = trial.binding, dict[str, Array]()

    def note(leaf: Leaf, array: Any) -> Any:
        given[leaf.path] = array
        return array

    if binding.copies.overlap or any(not binding.arguments.leaves[i].in_model for i in binding.copies.held):
        binding.changed(trial.eager, note).gradient(trial.point, trial.cotangent)
    return given


def _overwritten_views(trial: Trial, given: dict[str, Array]) -> Iterator[Finding]:
    """The first pass cannot see a write to views that overlap, since they are made from its arrays."""
    inputs = trial.eager.inputs
    if trial.binding.copies.overlap:
        views = tuple(given[slot.path] for slot in inputs.slots)
        yield from overwritten(inputs, views, trial.point, "The function overwrites the caller's input.")


def _on_own_arrays(trial: Trial, last_given: dict[str, Array]) -> Subject:
    """The function of the distinct inputs. A held argument is the caller's own too, unless a call writes to it."""
    binding, inputs, first = trial.binding, trial.eager.inputs, _first_mentions(trial.eager.inputs)
    varied, untouched = {id(slot.like) for slot in inputs.slots}, set()
    for i in binding.copies.held.keys() - binding.copies.repeats:
        leaf, slot = binding.arguments.leaves[i], binding.arguments.slots[i]
        if not (slot.like is None or leaf.in_model or id(slot.like) in varied) and slot.path in last_given:
            space = Space([slot], trial.backend)
            is_written = any(overwritten(space, (last_given[slot.path],), Vector([slot], [binding.copies.held[i]]), ""))
            untouched |= set() if is_written else {id(slot.like)}

    def own_if_untouched(leaf: Leaf, array: Any) -> Any:
        return _spared(trial, leaf.value) if id(leaf.value) in untouched else array

    own = binding.changed(trial.eager, own_if_untouched)
    distinct = sorted(set(first))

    def flat(*arrays: Array) -> Arrays:
        return own.flat(*(arrays[distinct.index(i)] for i in first))

    return replace(own, flat=flat, inputs=Space([inputs.slots[i] for i in distinct], trial.backend), fence=None)


def _spared(trial: Trial, array: Array) -> Array:
    """The array itself, unless a call may delete it."""
    stand_in = guarded(trial.backend.expendable, array)
    return guarded(stand_in) if stand_in else array
