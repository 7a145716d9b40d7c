"""The first reverse pass: it must run, return arrays of the right form, and leave what it was given alone."""

from collections.abc import Iterator

import numpy as np

from gradconform.core.protocols.backend import Arrays
from gradconform.core.results import Finding
from gradconform.core.space import EPSILON, ShapeMismatch, Space, Vector
from gradconform.core.trial import Trial


def check(trial: Trial) -> Iterator[Finding]:
    function = trial.function
    if trial.case.first_at is not None:
        function.gradient(trial.first_point, trial.cotangent)
    arrays, cotangents = function.inputs.unpack(trial.point), function.outputs.unpack(trial.cotangent)
    forward = function.forward(arrays)
    try:
        trial.traced_value = forward.value
    except ShapeMismatch as mismatch:
        yield Finding(kind="wrong-value", output=mismatch.slot.path, message=f"Under reverse mode {mismatch}.")
        return
    yield from overwritten(function.inputs, arrays, trial.point, "The forward pass overwrites the caller's input.")
    arrays_after_forward = function.inputs.pack(arrays)
    gradients = forward.pullback(cotangents)
    yield from overwritten(function.inputs, arrays, arrays_after_forward, "The pullback overwrites the caller's input.")
    message = "The pullback overwrites its cotangent, which other rules may still need."
    yield from overwritten(function.outputs, cotangents, trial.cotangent, message, "cotangent of ")
    try:
        trial.gradient = function.inputs.pack(gradients)
    except ShapeMismatch as mismatch:
        yield Finding(
            kind="wrong-gradient",
            argument=mismatch.slot.path,
            message=f"The gradient has shape {mismatch.shape}, but the argument has shape {mismatch.slot.shape}.",
            advice="The gradient of a broadcast argument must be summed back to the argument's shape.",
        )
        return
    yield from _wrong_types(trial, gradients)


def overwritten(space: Space, arrays: Arrays, before: Vector, message: str, prefix: str = "") -> Iterator[Finding]:
    """A finding if the arrays have ceased to hold `before`."""
    after = space.pack(arrays)
    if np.array_equal(after, before):
        return
    for coordinate in np.flatnonzero((after != before) & ~(np.isnan(after) & np.isnan(before)))[:1]:
        entry = space.entry(coordinate)
        yield Finding(
            kind="input-mutated",
            message=message,
            argument=prefix + entry.slot.path,
            index=entry.index,
            observed=float(after[coordinate]),
            expected=float(before[coordinate]),
            observed_by="after",
            expected_by="before",
            advice="Compute into a new array. If this is state, such as a running mean, leave it out with ignore=.",
        )


def _wrong_types(trial: Trial, gradients: Arrays) -> Iterator[Finding]:
    """A wider float is harmless, and autograd returns one routinely."""
    backend = trial.backend
    for slot, gradient in zip(trial.function.inputs.slots, gradients, strict=True):
        dtype = backend.dtype(gradient) if backend.owns(gradient) else np.asarray(gradient).dtype.name
        narrower = EPSILON.get(dtype, np.inf) > trial.function.epsilon
        if (narrower or (dtype.startswith("complex") and not slot.is_complex)) and np.any(backend.to_numpy(gradient)):
            message = f"The gradient has type {dtype}, but the argument has type {slot.dtype}."
            yield Finding(kind="wrong-gradient", argument=slot.path, message=message)
