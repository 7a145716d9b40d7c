"""The wild suite: wrong derivatives that released frameworks and libraries give today."""

from gradconform.cases.wild import libraries, points, sequences
from gradconform.core.contract.case import Case


def cases() -> list[Case]:
    """Every case of the suite. Listing them imports no framework."""
    return [*points.CASES, *sequences.cases(), *libraries.CASES]
