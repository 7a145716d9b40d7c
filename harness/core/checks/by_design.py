"""Operators whose derivative is documented to differ from the slope of their values, such as a rejection sampler."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gradconform.core.binding.door import guarded
from gradconform.core.binding.vector import Vector
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, Unsupported
from gradconform.core.contract.evidence import Evidence, Halted, Refuted
from gradconform.core.protocols.locator import Operation

KINDS = ("input-mutated", "wrong-gradient", "zeroed-gradient")  # what such an operator can be taken for


def excused(trial: Trial, evidence: Sequence[Evidence]) -> list[Evidence]:
    """The evidence with a doubt for each fault of an array that is shown to feed such an operator."""
    suspects = [item for item in evidence if isinstance(item, Refuted) and item.finding.kind in KINDS]
    positions = {slot.path: i for i, slot in enumerate(trial.subject.inputs.slots)}
    doubts: dict[int, Evidence] = {}
    with suppress(Refusal):
        if suspects and (met := _departures(trial, trial.point)):
            for item in (item for item in suspects if item.finding.argument in positions):
                moved = trial.neighbour.point.only([positions[item.finding.argument or ""]], trial.point)
                if fed := [words for words, inputs in _departures(trial, moved) if (words, inputs) not in met]:
                    doubts[id(item)] = Halted(item.claim, fed[0])
    return [doubts.get(id(item), item) for item in evidence]


def has_only_builtin_rules(trial: Trial) -> bool:
    """Whether the function is seen to take all its derivatives from the framework."""
    operations: list[bool] = []
    with suppress(Refusal):
        _watch(trial, trial.point, lambda operation: operations.append(operation.stop or operation.rule is not None))
        return not any(operations)
    return False


def _departures(trial: Trial, point: Vector) -> list[tuple[str, list[bytes]]]:
    met = []

    def note(operation: Operation) -> None:
        if operation.departure:
            met.append((operation.departure, [np.array(trial.backend.to_numpy(x)).tobytes() for x in operation.inputs]))

    _watch(trial, point, note)
    return met


def _watch(trial: Trial, point: Vector, note: Callable[[Operation], None]) -> None:
    def watcher(operation: Operation) -> Any:
        note(operation)
        return operation.run(operation.inputs)

    if (locator := guarded(trial.backend.locator)) is None:
        raise Unsupported("the backend does not show its operations")
    replace(trial.eager, flat=locator.watched(trial.eager.flat, watcher)).value(point)
