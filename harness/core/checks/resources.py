"""The checks of memory and cost, which depend neither on the numbers being right nor on each other."""

from collections.abc import Iterator
from functools import partial

from gradconform.core.checks import cost, host_read, memory
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.errors import Refusal, Unsupported
from gradconform.core.contract.evidence import Claim, Evidence, Lacking, Refuted, probe
from gradconform.core.contract.results import Finding

RESOURCE_CHECKS = {"memory-leak": memory.check, "cost-blowup": cost.check, "host-read": host_read.check}
ASKED_FOR = ("cost-blowup", "host-read")  # never run unasked, so a trial that cannot run them is no pass


def check(trial: Trial, numeric: list[Finding]) -> list[Evidence]:
    """`numeric` is what the other checks have found."""
    evidence: list[Evidence] = []

    def new_findings(name: str) -> Iterator[Finding]:
        if name == "memory-leak" and any(found.kind in ("cache-leak", "stale-value") for found in numeric):
            raise Refusal("what is kept between calls is already reported for changing results")
        taken = {item.finding.location for item in evidence if isinstance(item, Refuted)} - {None}
        try:
            yield from (found for found in RESOURCE_CHECKS[name](trial) if found.location not in taken)
        except Unsupported as gap:
            if name in ASKED_FOR:
                evidence.append(Lacking(Claim(name), f"The {name} check cannot run: {gap}."))
            raise

    for name in filter(trial.wants, RESOURCE_CHECKS):
        evidence.extend(probe(name, partial(new_findings, name)))
    return evidence
