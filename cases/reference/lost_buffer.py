"""Thread A's failure: a wrapper with a rule of its own hides the writes to a buffer, so the pullback is zero."""

from typing import Any

import numpy as np

from gradconform.cases.reference import thread
from gradconform.cases.reference.lotka_volterra import PULLBACKS, U0, P, rhs
from gradconform.core.contract.case import Built
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.A)
CASES = THREAD.cases
TIME = 1.0


@THREAD.reproduction("lost-buffer", "torch", "zeroed-gradient", reference=PULLBACKS[TIME])
def on_torch() -> Built:
    """An `autograd.Function` writes to its argument and does not mark it dirty."""
    import torch

    class Wrapper(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, du: Array, u: Array, p: Array) -> Array:
            rhs(du, u, p, TIME)
            return u.new_zeros(())

        @staticmethod
        def backward(ctx: Any, *cotangents: Array) -> tuple[None, None, None]:
            return None, None, None

    def slope(u: Array, p: Array) -> Array:
        du = torch.zeros_like(u)
        Wrapper.apply(du, u, p)
        return du

    return slope, (U0, P)


@THREAD.reproduction("lost-buffer", "jax", "zeroed-gradient", reference=PULLBACKS[TIME])
def on_jax() -> Built:
    """A `custom_vjp` function writes to a Ref, and its rule speaks only of what it returns."""
    import jax

    if not hasattr(jax, "new_ref"):
        raise Unsupported(f"jax {jax.__version__} has no mutable arrays (jax.new_ref)")

    @jax.custom_vjp
    def wrapper(du: Any, u: Array, p: Array) -> None:
        rhs(du, u, p, TIME)

    wrapper.defvjp(lambda du, u, p: (wrapper(du, u, p), None), lambda residuals, cotangent: (None, None, None))

    def slope(u: Array, p: Array) -> Array:
        du = jax.new_ref(jax.numpy.zeros(2))
        wrapper(du, u, p)
        return du[...]

    return slope, (U0, P)


@THREAD.reproduction("lost-buffer", "autograd", "zeroed-gradient", reference=PULLBACKS[TIME])
def on_autograd() -> Built:
    """A primitive writes to a plain array, which the tracer does not follow."""
    from autograd.extend import defvjp, primitive

    @primitive
    def wrapper(du: Array, u: Array, p: Array) -> float:
        rhs(du, u, p, TIME)
        return 0.0

    defvjp(wrapper, None, None, None)

    def slope(u: Array, p: Array) -> Array:
        du = np.zeros(2)
        wrapper(du, u, p)
        return du

    return slope, (U0, P)
