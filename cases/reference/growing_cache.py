"""Thread C's other failure: a context's cache survives between calls and grows with each. Every number is right."""

from collections import deque
from collections.abc import MutableSequence

from gradconform.cases.reference import thread
from gradconform.cases.reference.mutable_cell import JACOBIAN, A, X
from gradconform.cases.reference.native import on_each, with_rule
from gradconform.core.contract.case import Built
from gradconform.core.protocols.arrays import Array

THREAD = thread.Thread(thread.C)
CASES = THREAD.cases
CHECKS = ("value", "history", "memory-leak")


def _caching(framework: str, cache: MutableSequence[Array]) -> Built:
    def forward(x: Array, a: Array) -> Array:
        cache.append(doubled := x + x)
        return doubled * a

    return with_rule(framework, forward, lambda g, x, a: (2 * a * g, (2 * x * g).sum())), (X, A)


@on_each(THREAD, "growing-cache", "memory-leak", reference=JACOBIAN, checks=CHECKS)
def growing(framework: str, xp: object) -> Built:
    """The rule for 2xa adds an array to its context's cache in every forward pass."""
    return _caching(framework, [])


@on_each(THREAD, "bounded-cache", None, reference=JACOBIAN, checks=CHECKS)
def bounded(framework: str, xp: object) -> Built:
    """The same cache with a limit, which is no leak."""
    return _caching(framework, deque(maxlen=4))
