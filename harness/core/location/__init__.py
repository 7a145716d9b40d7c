"""Finding the source line behind a finding."""

from gradconform.core.results import Finding
from gradconform.core.trial import Trial


def locate(trial: Trial, findings: list[Finding]) -> list[Finding]:
    return findings
