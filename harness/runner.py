"""Running one case on one backend. The API, pytest, the command line and bisection all come through here."""

from gradconform.core.backend import Backend
from gradconform.core.case import Case
from gradconform.core.engine import run
from gradconform.core.results import Result
from gradconform.registry import load_backend


def run_case(case: Case, backend: str | Backend, seed: int = 0) -> Result:
    """The case's result, in this process. Raises UsageError if the backend or the case itself is unusable."""
    return run(case, load_backend(backend) if isinstance(backend, str) else backend, seed)
