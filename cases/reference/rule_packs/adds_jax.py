"""Registers a rule for an operation of its own."""

from jax.extend.core import Primitive
from jax.interpreters import ad

double = Primitive("double")
double.def_impl(lambda x: 2 * x)
ad.defjvp(double, lambda tangent, x: 2 * tangent)
