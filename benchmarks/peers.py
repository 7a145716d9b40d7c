"""The frameworks' own gradient checkers, asked for the same derivatives as `check` and scored in the same way.

A checker is asked, with its default tolerances, for reverse mode, forward mode, reverse-over-reverse,
forward-over-reverse and batching, one at a time. autograd has no batching. The status is:

    fail          It reports a mismatch in any of them.
    inconclusive  It raises anything else in reverse mode, so it has decided nothing.
    pass          Otherwise. Another exception in a later mode means that the function lacks that mode, and `check`
                  passes such a function too.
"""

import importlib
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

Array = Any  # the framework's own
Function = Callable[..., Any]
Question = Callable[[], object]  # one call of a checker, which raises unless it passes

# Entries in or out. Beyond it the slow mode of gradcheck, which builds whole Jacobians, takes too long.
SLOW_MODE_LIMIT = 1000
# The modules in which the two check_grads compare their numbers.
COMPARING_MODULES = ("jax._src.public_test_util", "numpy.testing.", "autograd.test_util")


class Peer(NamedTuple):
    name: str
    questions: Callable[[Function, Sequence[Array]], list[Question]]  # reverse mode is first
    is_mismatch: Callable[[Exception], bool]
    limit: float = math.inf  # the most entries, in or out, that it is run on

    def status(self, fn: Function, args: Sequence[Array]) -> str:
        """The verdict on a function of arrays."""
        for position, ask in enumerate(self.questions(fn, args)):
            try:
                ask()
            except Exception as error:  # noqa: BLE001  # a checker reports by raising, and so does the function
                if self.is_mismatch(error):
                    return "fail"
                if position == 0:
                    return "inconclusive"
        return "pass"


def _torch_questions(fn: Function, args: Sequence[Array], *, fast: bool) -> list[Question]:
    import torch
    from torch.autograd import gradcheck, gradgradcheck

    def ask(checker: Function, **options: Any) -> None:
        torch.manual_seed(0)  # gradgradcheck draws its cotangents
        leaves = [arg.detach().clone().requires_grad_() for arg in args]
        with _without_whole_jacobians_in_messages():
            # The test of undefined cotangents is off, since it compares no derivative and `check` has none like it.
            checker(fn, leaves, check_undefined_grad=False, **{"fast_mode": fast} | options)

    return [
        partial(ask, gradcheck),
        partial(ask, gradcheck, check_forward_ad=True, check_backward_ad=False),
        partial(ask, gradgradcheck),
        partial(ask, gradgradcheck, check_fwd_over_rev=True, check_rev_over_rev=False),
        # Batching is compared with a loop, alike in both modes. This skips the comparison of the first question.
        partial(ask, gradcheck, check_batched_grad=True, fast_mode=True, atol=math.inf),
    ]


@contextmanager
def _without_whole_jacobians_in_messages() -> Iterator[None]:
    """After a mismatch, fast mode runs the slow mode to word its message, which a large function cannot afford."""
    module = importlib.import_module("torch.autograd.gradcheck")
    with mock.patch.object(module, "_run_slow_mode_and_get_error", return_value=""):
        yield


def _is_gradcheck_report(error: Exception) -> bool:
    """gradcheck also wraps, in its own error, whatever a function that cannot be batched raises."""
    from torch.autograd.gradcheck import GradcheckError

    return isinstance(error, GradcheckError) and not str(error).startswith("While computing batched gradients")


def _jax_questions(fn: Function, args: Sequence[Array]) -> list[Question]:
    import jax
    from jax.test_util import check_grads

    def on_jax_arrays(*xs: Array) -> Any:  # check_grads passes NumPy arrays
        return fn(*map(jax.numpy.asarray, xs))

    def gradient(*xs: Array) -> Any:
        value, pullback = jax.vjp(on_jax_arrays, *map(jax.numpy.asarray, xs))
        return pullback(value)  # the cotangent that check_grads itself uses at second order

    return [
        *(partial(check_grads, f, args, 1, [mode]) for f in (on_jax_arrays, gradient) for mode in ("rev", "fwd")),
        lambda: check_grads(jax.vmap(on_jax_arrays), [jax.numpy.stack([x, x]) for x in args], 1, ["rev"]),
    ]


def _autograd_questions(fn: Function, args: Sequence[Array]) -> list[Question]:
    from autograd import make_vjp
    from autograd.builtins import tuple as traced_tuple
    from autograd.core import vspace
    from autograd.test_util import check_grads

    def packed(xs: Sequence[Array]) -> Any:
        value = fn(*xs)
        return traced_tuple(value) if type(value) is tuple else value

    def gradient(pair: Any) -> Any:
        return make_vjp(packed)(pair[0])[0](pair[1])

    def ask(order: int, mode: str) -> None:
        np.random.seed(0)  # check_grads draws its directions
        xs = tuple(args)
        f, at = (packed, xs) if order == 1 else (gradient, (xs, vspace(packed(xs)).randn()))
        check_grads(f, modes=[mode], order=1)(at)

    return [partial(ask, order, mode) for order in (1, 2) for mode in ("rev", "fwd")]


def _is_failed_comparison(error: Exception) -> bool:
    """An assertion of the checker, and not one of the function or the framework."""
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, AssertionError) and innermost.f_globals["__name__"].startswith(COMPARING_MODULES)


PEERS = {
    "torch": (
        Peer("`gradcheck`, fast mode", partial(_torch_questions, fast=True), _is_gradcheck_report),
        Peer("`gradcheck`, slow mode", partial(_torch_questions, fast=False), _is_gradcheck_report, SLOW_MODE_LIMIT),
    ),
    "jax": (Peer("`check_grads`", _jax_questions, _is_failed_comparison),),
    "autograd": (Peer("`check_grads`", _autograd_questions, _is_failed_comparison),),
}
