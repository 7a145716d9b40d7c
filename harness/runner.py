"""Running one case on one backend. The API, pytest, the command line and bisection all come through here."""

from dataclasses import replace

from gradconform.core.backend import Backend
from gradconform.core.case import Case
from gradconform.core.engine import run
from gradconform.core.results import Result
from gradconform.registry import load_backend


def run_case(case: Case, backend: str | Backend, seed: int = 0, *, examples: int = 0) -> Result:
    """The case's result, in this process. Raises UsageError if the backend or the case itself is unusable."""
    adapter = load_backend(backend) if isinstance(backend, str) else backend
    if examples:
        case = replace(case, options=replace(case.options, examples=examples))
    result = run(case, adapter, seed)
    if not case.options.examples:
        return result
    from gradconform.search import search  # needs Hypothesis

    return search(case, adapter, seed, result)
