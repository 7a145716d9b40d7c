"""Registers a rule for an operation of its own."""

from autograd.extend import defvjp, primitive

double = primitive(lambda x: 2 * x)
defvjp(double, lambda *_: lambda g: 2 * g)
