"""An argument that needs no gradient, beside one that does, is data. Only a wrong number for it is a fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gradconform.core.checks import first_pass
from gradconform.core.checks.steps import gather, steps_for
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import REVERSE, Claim, Confirmed, Evidence, Noted, Refuted, open_claims
from gradconform.core.contract.results import listed
from gradconform.core.numerics.limits import MOST_ALONE

NOTE = "{paths} requires no gradient, so it is taken as data. Its own gradient is not confirmed: {why}"

Diagnose = Callable[[Trial, list[Evidence]], list[Evidence]]  # gives the same evidence, with better findings


def check(trial: Trial, diagnose: Diagnose) -> Iterator[Evidence]:
    """The other arrays have been judged with the data held, as the caller has it."""
    arguments = trial.binding.arguments
    mentions: dict[int, list[int]] = {}
    for i in (i for i in trial.binding.data if arguments.slots[i].size):
        mentions.setdefault(id(arguments.leaves[i].value), []).append(i)
    groups = list(mentions.values())
    if not groups or trial.options.order is not None:
        return
    evidence = _judge(trial, [i for group in groups for i in group], diagnose)
    if 1 < len(groups) <= MOST_ALONE and {type(item) for item in evidence} == {Noted}:
        evidence = [item for group in groups for item in _judge(trial, group, diagnose)]
    yield from evidence


def _judge(given: Trial, positions: Sequence[int], diagnose: Diagnose) -> list[Evidence]:
    paths = list(dict.fromkeys(given.binding.arguments.slots[i].path for i in positions))

    def noted(paths: list[str], why: str) -> Noted:
        return Noted(Claim("data"), NOTE.format(paths=listed(paths), why=why))

    try:
        case, binding = replace(given.case, first_at=None), given.binding.varying(positions)
        trial = Trial.start(case, given.backend, given.seed, given.cleanup, binding=binding, prepare=lambda same: same)
        trial, evidence = first_pass.run(trial)
        evidence = evidence or gather(trial, [step for step in steps_for(trial.options) if step.is_reverse])
    except (Refusal, UsageError) as refusal:
        return [noted(paths, f"asking for it raised {summarise(refusal)}")]
    faults = [item for item in evidence if isinstance(item, Refuted)]
    if wrong := [item for item in faults if item.finding.kind == "wrong-gradient"]:
        return diagnose(trial, [*wrong])
    found: list[Evidence] = [item for item in evidence if isinstance(item, Confirmed) and item.claim.about == REVERSE]
    found += [noted([item.claim.array], item.finding.message) for item in faults]
    doubts = open_claims(trial.claims(), evidence)
    return found + [noted([doubt.claim.array for doubt in doubts], doubts[0].reason) for _ in doubts[:1]]
