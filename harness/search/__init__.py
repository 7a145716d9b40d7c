"""Searching other inputs and call sequences."""

from gradconform.core.backend import Backend
from gradconform.core.case import Case
from gradconform.core.results import Result


def search(case: Case, backend: Backend, seed: int, result: Result) -> Result:
    return result
