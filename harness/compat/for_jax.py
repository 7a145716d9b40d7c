"""`jax.test_util.check_grads`."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradconform.compat.decision import Checker, Original, decide
from gradconform.compat.dispute import Terms
from gradconform.compat.question import Question, with_names

CHECK_GRADS = Checker("jax._src.public_test_util", "check_grads")
MISMATCH = ("tangent",)  # The message names what differs: "primal", "tangent" or "cotangent projection".


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: Any = None,
    rtol: Any = None,
    eps: float | None = None,
) -> None:
    """A replacement for `jax.test_util.check_grads` that takes the same arguments.

    A mismatch that jax's own checker reports stands, unless finer differences remove it at `atol` and `rtol`.

    Raises:
        AssertionError: The check fails.
    """
    __tracebackhide__ = True
    import jax

    args = tuple(args)

    def as_array(leaf: Any) -> Any:
        return jax.numpy.asarray(leaf) if isinstance(leaf, float | complex | np.ndarray | np.generic) else leaf

    def ask() -> Question:
        return Question(
            backend="jax",
            fn=with_names(lambda *xs: f(*xs), f, len(args), range(len(args))),
            args=jax.tree_util.tree_map(as_array, args),
            modes=[mode for mode in ("rev", "fwd", "lin") if mode in modes],  # as the original reads a plain string
            order=order,
            checks=("value",),
        )

    def run(atol: Any = atol, rtol: Any = rtol) -> None:
        CHECK_GRADS.load()(f, args, order, modes, atol, rtol, eps)

    def tolerance(given: Any, dtype: str) -> float:
        """jax takes a number, or a dict by type."""
        if not isinstance(given, dict | None):
            return float(given)
        by_type = importlib.import_module(CHECK_GRADS.module).default_gradient_tolerance | (given or {})
        return float({np.dtype(kind).name: number for kind, number in by_type.items()}[dtype])

    terms = Terms(lambda dtype: (tolerance(atol, dtype), tolerance(rtol, dtype)))
    other_tests = partial(run, np.inf, 0.0)
    decide(
        ask, Original(run=run, error=AssertionError, terms=terms, mismatch_words=MISMATCH, without_numbers=other_tests)
    )
