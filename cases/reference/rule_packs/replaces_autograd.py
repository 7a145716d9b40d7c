"""Gives multiplication the rule of addition."""

import autograd.numpy as anp
from autograd.extend import defvjp

defvjp(anp.multiply, lambda *_: lambda g: g, lambda *_: lambda g: g)
