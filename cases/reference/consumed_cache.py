"""Thread C's failure: a rule keeps what it needs in a shared cache, which is cleared after each row of a Jacobian.

One reused pullback then gives diag(6, 0, 0) and [2, 0, 0]. The frameworks keep no such cache: it is ours, plugged
in through their real extension points.
"""

from typing import Any

from gradconform.cases.reference import thread
from gradconform.cases.reference.mutable_cell import JACOBIAN, A, X
from gradconform.core.contract.case import Built
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.C)
CASES = THREAD.cases


class Context:
    """The two halves of the rule for 2xa, and the cache between them."""

    def __init__(self) -> None:
        self.cache: dict[str, Array] = {}

    def forward(self, x: Array, a: Array) -> Array:
        self.cache.update(doubled=x + x, a=a)
        return (x + x) * a

    def pull_x(self, cotangent: Array) -> Array:
        return 2 * self.cache.pop("a", 0.0) * cotangent

    def pull_a(self, cotangent: Array) -> Array:
        return (self.cache.pop("doubled", 0.0) * cotangent).sum()


@THREAD.reproduction("consumed-cache", "torch", "cache-leak", reference=JACOBIAN)
def on_torch() -> Built:
    """The cache is behind an `autograd.Function`."""
    import torch

    context = Context()

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Array, a: Array) -> Array:
            return context.forward(x, a)

        @staticmethod
        def backward(ctx: Any, *cotangents: Array) -> tuple[Array, Array]:
            return context.pull_x(*cotangents), context.pull_a(*cotangents)

    return Product.apply, (X, A)


@THREAD.reproduction("consumed-cache", "jax", "cache-leak", reference=JACOBIAN)
def on_jax() -> Built:
    """The cache is behind a `custom_vjp` function."""
    import jax

    context = Context()

    @jax.custom_vjp
    def product(x: Array, a: Array) -> Array:
        return context.forward(x, a)

    product.defvjp(lambda x, a: (product(x, a), None), lambda _, g: (context.pull_x(g), context.pull_a(g)))
    return product, (X, A)


@THREAD.reproduction("consumed-cache", "autograd", "cache-leak", reference=JACOBIAN)
def on_autograd() -> Built:
    """The cache is behind a primitive."""
    from autograd.extend import defvjp, primitive

    context = Context()

    @primitive
    def product(x: Array, a: Array) -> Array:
        return context.forward(x, a)

    defvjp(product, lambda *_: context.pull_x, lambda *_: context.pull_a)
    return product, (X, A)
