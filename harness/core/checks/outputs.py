"""A pass holds for each output. One whose effect is faint beside the others' is judged again without them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gradconform.core.checks import coarse
from gradconform.core.checks.trainables import all_zero
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, summarise
from gradconform.core.contract.evidence import REVERSE, Blocking, Claim, Confirmed, Evidence, Refuted, open_claims
from gradconform.core.numerics.limits import Tolerance

EACH = "each output"

Examine = Callable[[Trial], Iterable[Evidence]]


def claims(trial: Trial) -> list[Claim]:
    """None for a single output, which the claims about the inputs cover."""
    slots = trial.subject.outputs.slots
    return [Claim(EACH, slot.path) for slot in slots] if len(slots) > 1 else []


def check(trial: Trial, examine: Examine, evidence: Sequence[Evidence]) -> list[Evidence]:
    """`evidence` is what `examine` gave for all the outputs together, and confirms every input."""
    if not claims(trial):
        return []
    found: list[Evidence] = []
    try:
        for item in _Outputs(trial, examine).settle(evidence):
            found.append(item)
            if isinstance(item, Refuted):
                break
    except Refusal as refusal:
        found += [Blocking(claim, f"A pass for one output raised {summarise(refusal)}") for claim in claims(trial)]
    return found


class _Outputs:
    def __init__(self, trial: Trial, examine: Examine) -> None:
        self._trial, self._examine, self._claims = trial, examine, claims(trial)
        # The usual size of each output's term in a slope, by its values alone. It is 0 if they do not move.
        change, epsilons = (trial.neighbour.value - trial.value).finite, [slot.epsilon for slot in trial.value.slots]
        self._effects = change.terms(trial.cotangent)[1] * (change.largest > epsilons * trial.value.largest)

    def settle(self, evidence: Sequence[Evidence]) -> Iterator[Evidence]:
        moving = [i for i, effect in enumerate(self._effects) if effect]
        yield from (Confirmed(claim) for claim, effect in zip(self._claims, self._effects, strict=True) if not effect)
        yield from self._read(moving, self._trial, evidence)

    def _read(self, group: list[int], trial: Trial, evidence: Sequence[Evidence]) -> Iterator[Evidence]:
        """Confirm the outputs in which the evidence leaves room for only a small error, and pursue the rest."""
        doubts, unreached = open_claims(trial.claims(), evidence), all_zero(trial)
        confirmed = (item for item in evidence if isinstance(item, Confirmed) and item.claim.about == REVERSE)
        resolutions = [item.resolution for item in confirmed if item.claim.array not in unreached and not item.is_zero]
        if doubts and not resolutions and len(group) == 1:
            yield Blocking(self._claims[group[0]], f"For this output alone: {doubts[0].reason}")
            return
        required = Tolerance.of(trial.subject.epsilon, trial.options.accuracy).required_resolution
        hidden = max(resolutions, default=np.inf if doubts else 0.0) * np.hypot.reduce([0, *self._effects[group]])
        faint = [i for i in group if len(group) > 1 and hidden > required * self._effects[i]]
        yield from (Confirmed(self._claims[i]) for i in group if i not in faint)
        for part in (faint,) if faint != group else (faint[: len(faint) // 2], faint[len(faint) // 2 :]):
            yield from self._alone(part) if part else ()

    def _alone(self, group: list[int]) -> Iterator[Evidence]:
        cotangent = self._trial.cotangent.only(group)
        trial = self._trial.weighted(cotangent * 2.0 ** -np.round(np.log2(cotangent.largest.max())))
        is_coarse = len(group) == 1 and coarse.applies(trial)
        if is_coarse and (decided := coarse.check_output(trial, self._claims[group[0]])):
            yield decided
            return
        evidence = list(self._examine(trial))
        for item in evidence:
            if isinstance(item, Refuted):
                output = item.finding.output or (self._claims[group[0]].array if len(group) == 1 else None)
                yield replace(item, finding=replace(item.finding, output=output))
        yield from self._read(group, trial, evidence)
