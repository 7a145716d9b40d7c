"""Searching other inputs and call sequences for a fault that the given input does not show."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gradconform.core.binding.domain import Domain
from gradconform.core.binding.door import CallCounter
from gradconform.core.checks import first_pass, repeat
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, Unsupported, summarise
from gradconform.core.contract.evidence import Claim, Halted, Refuted, Unresolved, amended
from gradconform.core.contract.results import Result
from gradconform.core.engine import trial_context
from gradconform.core.protocols.backend import Backend
from gradconform.run.search.explorer import Exploration
from gradconform.run.search.inputs import DrawnInputs, GeneratedInputs
from gradconform.run.search.sequences import Sequences

INPUTS, SEQUENCES = "searched inputs", "searched call sequences"
TOO_FEW = 0.5  # a search that decides a smaller share of its examples does not count as checked


def search(case: Case, backend: Backend, seed: int, result: Result) -> Result:
    """`result`, which is that of the given input, with what the search adds. It can fail, but never confirm, a case."""
    if result.status not in ("pass", "inconclusive"):
        return result
    start = time.perf_counter()
    counter = CallCounter(result.calls)
    with trial_context(case, backend) as cleanup:
        try:
            for probe, tally in _searches(Trial.start(case, backend, int(seed), cleanup, counter=counter)):
                result = _with_tally(result, probe, tally)
                if tally.failure:
                    break
        except Refusal as error:
            result = amended(result, [Unresolved(Claim("search"), summarise(error))])
    return replace(result, seconds=result.seconds + time.perf_counter() - start, calls=counter.count)


def _searches(given: Trial) -> Iterator[tuple[str, Exploration[Any]]]:
    given = first_pass.run(given)[0]
    domain = Domain(given.options.domain, given.binding)
    inputs = GeneratedInputs(given, domain) if given.options.strategy is None else DrawnInputs(given, domain)
    for item in repeat.check(given):
        if isinstance(item, Halted):
            raise Unsupported(item.reason)
    # Sequences come first: a fault of history would show at other inputs too, under a wrong name.
    if given.wants("history"):
        yield SEQUENCES, Sequences(given, domain).search()
    if given.options.order is not None:
        raise Unsupported("other inputs are not tried, since the gradient is declared to be exact only in the limit")
    yield INPUTS, inputs.search()


def _with_tally(result: Result, probe: str, tally: Exploration[Any]) -> Result:
    if tally.failure:
        finding = tally.failure[1]
        advice = f"{finding.advice}\nThe search finds this again with seed={result.seed} and examples={tally.wanted}."
        return amended(result, [Refuted(Claim(probe), replace(finding, advice=advice.strip()))])
    enough = tally.confirmed >= TOO_FEW * tally.wanted
    checked = (*result.checked, f"{tally.confirmed} {probe}") if enough else result.checked
    if tally.confirmed == tally.wanted:
        return replace(result, checked=checked)
    missing = tally.wanted - tally.confirmed
    count = (
        f"{missing} of {tally.wanted} undecided" if enough else f"too few decided, {tally.confirmed} of {tally.wanted}"
    )
    return replace(result, checked=checked, not_checked={**result.not_checked, probe: f"{count}. {_why(tally)}"})


def _why(tally: Exploration[Any]) -> str:
    never_drawn = tally.wanted - tally.confirmed - tally.doubts.total()
    reasons = tally.refusals if never_drawn > tally.doubts.total() else tally.doubts
    return f"Most often: {reasons.most_common(1)[0][0]}" if reasons else "No more distinct examples could be generated."
