"""`autograd.test_util.check_grads`."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gradconform.compat.decision import Checker, Original, decide
from gradconform.compat.dispute import Terms
from gradconform.compat.question import Question, with_names
from gradconform.core.binding.tree import Tree
from gradconform.core.protocols.backend import Node
from gradconform.run.registry import load_backend

CHECK_GRADS = Checker("autograd.test_util", "check_grads")
MISMATCH = ("Derivative (VJP) check", "Value mismatch")


def check_grads(
    fun: Callable[..., Any], argnum: int | Sequence[int] = 0, modes: Sequence[str] = ("fwd", "rev"), order: int = 2
) -> Callable[..., None]:
    """A replacement for `autograd.test_util.check_grads` that takes the same arguments.

    Returns:
        A function to call with the arguments of `fun`. It raises `AssertionError` if the check fails.
    """
    original = CHECK_GRADS.load()(fun, argnum, modes=modes, order=order)

    def check(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True

        def ask() -> Question:
            positions = [argnum] if isinstance(argnum, int) else list(argnum)
            positions = [range(len(args))[i] for i in positions]

            def fn(*chosen: Any) -> Any:
                given = dict(zip(positions, chosen, strict=True))
                return fun(*(given.get(i, arg) for i, arg in enumerate(args)), **kwargs)

            return Question(
                backend="autograd",
                fn=with_names(fn, fun, len(args), positions),
                args=_with_numpy_scalars([args[i] for i in positions]),
                modes=modes,
                order=order,
            )

        module = importlib.import_module(CHECK_GRADS.module)
        run, terms = partial(original, *args, **kwargs), Terms(lambda dtype: (module.TOL, module.RTOL))
        decide(ask, Original(run=run, error=AssertionError, terms=terms, mismatch_words=MISMATCH))

    return check


def _with_numpy_scalars(args: list[Any]) -> tuple[Any, ...]:
    """The original differentiates Python floats too, even beside arrays."""
    root = Node([""] * len(args), args, tuple)
    tree = Tree(root, load_backend("autograd"), lambda value: type(value) in (float, complex))
    return tuple(tree.build(np.array(leaf.value)[()] for leaf in tree.leaves))
