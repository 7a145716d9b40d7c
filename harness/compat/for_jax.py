"""`jax.test_util.check_grads`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradconform.compat.decision import Checker, Original, decide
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

    `atol`, `rtol` and `eps` matter only if gradconform cannot decide, in which case jax's own checker does.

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

    def run() -> None:
        CHECK_GRADS.load()(f, args, order, modes, atol, rtol, eps)

    decide(ask, Original(run=run, error=AssertionError, mismatch_words=MISMATCH))
