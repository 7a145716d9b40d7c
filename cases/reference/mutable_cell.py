"""Thread C: r = x; r = r + r; r = r * a in a mutable cell, which is 2xa."""

from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.core.contract.case import Built
from gradconform.core.contract.options import Reference
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.C)
CASES = THREAD.cases

X, A = np.array([1.0, 2.0, 3.0]), np.array(3.0)
JACOBIAN = Reference(value=[6, 12, 18], jacobian=[[6, 0, 0, 2], [0, 6, 0, 4], [0, 0, 6, 6]])


def through_cell(xp: Any) -> Any:
    def product(x: Array, a: Array) -> Array:
        r = xp.buffer(x)
        r[...] = r[...] + r[...]
        r[...] = r[...] * a
        return r[...]

    return product


@THREAD.conformance("mutable-cell/gradient", reference=Reference(value=6, gradient=(6, 2)))
def gradient(xp: Any) -> Built:
    """The gradient at scalars."""
    return through_cell(xp), (np.array(1.0), A)


@THREAD.conformance("mutable-cell/jacobian", reference=JACOBIAN)
def jacobian(xp: Any) -> Built:
    """The Jacobian, row by row from one pullback."""
    return through_cell(xp), (X, A)
