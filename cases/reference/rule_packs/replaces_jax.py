"""Gives multiplication the rule of addition."""

from jax import lax
from jax.interpreters import ad

ad.defjvp(lax.mul_p, lambda tangent, *_, **__: tangent, lambda tangent, *_, **__: tangent)
