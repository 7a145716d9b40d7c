"""Thread E: three small gradients that broke when a package of unrelated rules was loaded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.core.contract.case import Built
from gradconform.core.contract.options import Reference
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.E)
CASES = THREAD.cases

TWO, THREE = np.array(2.0), np.array(3.0)
PRODUCT = Reference(value=6, gradient=(3, 2))


@dataclass(frozen=True)
class Pair:
    a: Array
    b: Array


@THREAD.conformance("power-loop", reference=Reference(value=8, gradient=12))
def power_loop(xp: Any) -> Built:
    """A power, by a loop over a mutable cell. The exponent is an integer and has no gradient."""

    def power(x: Array, n: int) -> Array:
        r = xp.buffer(xp.ones_like(x))
        for _ in range(n):
            r[...] = r[...] * x
        return r[...]

    return power, (TWO, 3)


@THREAD.conformance("struct-product", reference=PRODUCT)
def struct_product() -> Built:
    """The product of the two fields of a struct."""

    def product(a: Array, b: Array) -> Array:
        pair = Pair(a, b)
        return pair.a * pair.b

    return product, (TWO, THREE)


@THREAD.conformance("keyword-product", reference=PRODUCT)
def keyword_product() -> Built:
    """A product whose factors are passed by keyword."""

    def multiply(*, left: Array, right: Array) -> Array:
        return left * right

    return lambda a, b: multiply(left=a, right=b), (TWO, THREE)
