"""Values and derivatives agree with an independent reference, where there is one."""

import math
from collections.abc import Iterator
from dataclasses import astuple
from numbers import Number
from typing import Any

import numpy as np

from gradconform.core.binding import OUTPUT
from gradconform.core.compare import Difference, differ, differ_beyond_noise, gradient_finding, value_finding
from gradconform.core.errors import UsageError, summarise
from gradconform.core.protocols.backend import as_numpy
from gradconform.core.results import Finding, Kind
from gradconform.core.sources.differences.line import Matrix, project
from gradconform.core.sources.differences.survey import HANDFUL
from gradconform.core.space import Space, Vector
from gradconform.core.tree import leaves_of
from gradconform.core.trial import Trial

BY = {"expected_by": "reference"}


def check_value(trial: Trial) -> Iterator[Finding]:
    function = trial.function
    expected = _vector(trial, "value", function.outputs)
    if expected is None:
        return
    with trial.attempt("reference value"):
        expected = np.where(np.isnan(expected), trial.value, expected)
        if difference := differ_beyond_noise(trial, trial.value, expected, function.value_or_nan, trial.point):
            message = "The value differs from the reference."
            yield value_finding("wrong-value", message, function.outputs, difference, observed_by="plain call", **BY)


def check_derivatives(trial: Trial) -> Iterator[Finding]:
    """A reference that covers the whole Jacobian confirms the gradient where differences could not."""
    function = trial.function
    if (gradient := _vector(trial, "gradient", function.inputs)) is not None:
        cotangent = _vector(trial, "cotangent", function.outputs)
        if cotangent is None:
            cotangent = function.outputs.pack(tuple(np.ones(slot.shape) for slot in function.outputs.slots))
        yield from _gradients(trial, cotangent[None], [gradient], complete=len(cotangent) == 1)
    if (jacobian := _given(trial, "jacobian")) is not None:
        jacobian = np.asarray(jacobian, float)
        shape = function.outputs.size, function.inputs.size
        if jacobian.size != shape[0] * shape[1]:
            raise UsageError(f"the reference Jacobian must have shape {shape}, not {jacobian.shape}")
        jacobian = jacobian.reshape(shape)
        cotangents = np.eye(shape[0]) if shape[0] <= HANDFUL else trial.cotangent[None]
        if found := list(
            _gradients(trial, cotangents, [project(jacobian.T, row) for row in cotangents], complete=True)
        ):
            yield from found
        elif trial.wants("forward"):
            with trial.attempt("reference tangent"):
                yield from _tangent(trial, jacobian)


def _gradients(trial: Trial, cotangents: Matrix, gradients: list[Vector], *, complete: bool) -> Iterator[Finding]:
    """All from one pullback, as a Jacobian is usually built."""
    with trial.attempt("reference gradient"):
        forward = trial.function.forward_at(trial.point)
        for cotangent, expected in zip(cotangents, gradients, strict=True):
            observed = forward.pull(cotangent)
            if difference := _entrywise(trial, observed, np.where(np.isnan(expected), observed, expected)):
                absent = difference.observed == 0 and trial.gradient[difference.coordinate] == 0
                kind: Kind = "zeroed-gradient" if absent else "wrong-gradient"
                kind = kind if np.isfinite(difference.observed) else "nonfinite-gradient"
                message, inputs = "The gradient differs from the reference.", trial.function.inputs
                yield gradient_finding(kind, message, inputs, difference, cotangent, observed_by="reverse mode", **BY)
                return
        if complete and not np.isnan(gradients).any() and np.isfinite(trial.value).all():
            trial.doubt = ""


def _tangent(trial: Trial, jacobian: Vector) -> Iterator[Finding]:
    direction = trial.function.inputs.rounded(trial.rng("reference").uniform(0.5, 1.5, len(trial.point)))
    observed, expected = trial.function.tangent(trial.point, direction), jacobian @ direction
    if difference := _entrywise(trial, observed, np.where(np.isnan(expected), observed, expected)):
        if len(direction) == 1:
            difference = Difference(difference.coordinate, *(np.array(astuple(difference)[1:]) / direction).tolist())
        message = "Forward mode differs from the reference."
        yield value_finding(
            "wrong-tangent", message, trial.function.outputs, difference, observed_by="forward mode", **BY
        )


def _entrywise(trial: Trial, observed: Vector, expected: Vector) -> Difference | None:
    """An exact zero in the reference is met by anything at the level of rounding."""
    noise = np.where(
        expected == 0, trial.tolerance.rounding * min(1.0, np.abs(np.nan_to_num(trial.value)).max() or 1.0), 0.0
    )
    return differ(observed, expected, trial.tolerance, noise)


def _given(trial: Trial, name: str) -> Any:
    given = getattr(trial.options.reference, name, None)
    if not callable(given):
        return given
    arguments = trial.binding.numpy_arguments(trial.point)
    try:
        return given(*arguments)
    except Exception as error:
        raise UsageError(f"the reference {name} raised {summarise(error)}") from error


def _vector(trial: Trial, name: str, space: Space) -> Vector | None:
    given = _given(trial, name)
    if given is None:
        return None
    backend = trial.backend
    leaves = leaves_of(given, OUTPUT, backend, lambda v: isinstance(v, Number | np.ndarray) or backend.owns(v))
    by_path = {leaf.path: leaf for leaf in leaves}
    if all(slot.path in by_path for slot in space.slots):  # whatever the order of keys, and without ignored outputs
        leaves = [by_path[slot.path] for slot in space.slots]
    arrays = [as_numpy(backend, leaf.value) for leaf in leaves]
    numbers = np.concatenate([np.zeros(0), *map(np.ravel, arrays)])
    counts = [math.prod(slot.shape) for slot in space.slots]
    if len(numbers) != sum(counts):
        shapes = ", ".join(f"{slot.path} {slot.shape}" for slot in space.slots)
        raise UsageError(f"the reference {name} has {len(numbers)} numbers, and needs {sum(counts)}: {shapes}")
    parts = np.split(numbers, np.cumsum(counts)[:-1])
    return space.pack(tuple(part.reshape(slot.shape) for part, slot in zip(parts, space.slots, strict=True)))
