"""The solvers suite: the Lotka-Volterra loss and the neural SDE through real solver libraries."""

from gradconform.cases.solvers import jax_solvers, scipy_solvers, torch_solvers
from gradconform.core.contract.case import Case


def cases() -> list[Case]:
    """Every case of the suite. Listing them imports no framework and no solver."""
    return [*torch_solvers.CASES, *jax_solvers.CASES, *scipy_solvers.CASES]
