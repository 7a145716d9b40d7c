"""Thread B: a tape recorded at u = 8 and replayed at u = 4, with p = 2 and a cotangent of -4."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.core.contract.case import Built
from gradconform.core.contract.options import Reference
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.B)
CASES = THREAD.cases

RECORDED, REPLAYED = (np.array([8.0]), np.array(2.0)), (np.array([4.0]), np.array(2.0))
PRODUCT = Reference(value=[8], cotangent=[-4], gradient=([-8], -16))
COPY = Reference(value=[4], cotangent=[-4], gradient=([-4], 0))


def _declare_write(form: str, index: Any, right_side: Callable[[Array, Array], Array], reference: Reference) -> None:
    @THREAD.conformance(f"tape-replay/{form}", first_at=RECORDED, reference=reference)
    def in_place(xp: Any) -> Built:
        """One form of writing to a buffer, recorded at one input and replayed at another."""

        def slope(u: Array, p: Array) -> Array:
            du = xp.buffer(xp.zeros_like(u))
            du[index] = right_side(u, p)
            return du[...]

        return slope, REPLAYED


_declare_write("broadcast", ..., lambda u, p: p * u, PRODUCT)
_declare_write("broadcast-scalar", ..., lambda u, p: p * u[0], PRODUCT)
_declare_write("indexed", 0, lambda u, p: p * u[0], PRODUCT)
_declare_write("copy", ..., lambda u, p: u, COPY)


@THREAD.conformance("tape-replay/out-of-place", first_at=RECORDED, reference=PRODUCT)
def out_of_place() -> Built:
    """The same product with no buffer."""
    return lambda u, p: p * u, REPLAYED
