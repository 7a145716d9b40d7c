"""The ops suite: the frameworks' own operators, at special points and behind rare arguments."""

from gradconform.cases.ops import (
    activations,
    distributions,
    elementwise,
    fourier,
    indexing,
    layers,
    linear_algebra,
    losses,
    products,
    reductions,
    shapes,
    special_functions,
    statistics,
)
from gradconform.core.contract.case import Case

CHAPTERS = (
    elementwise,
    special_functions,
    statistics,
    distributions,
    reductions,
    shapes,
    indexing,
    products,
    linear_algebra,
    fourier,
    activations,
    layers,
    losses,
)


def cases() -> list[Case]:
    """Every case of the suite. Listing them imports no framework."""
    return [case for chapter in CHAPTERS for operator in chapter.OPERATORS for case in operator.cases()]
