"""`torch.autograd.gradcheck` and `gradgradcheck`."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gradconform.compat.decision import Checker, Original, decide
from gradconform.compat.dispute import Terms
from gradconform.compat.question import Question, with_names
from gradconform.core.binding.door import guarded
from gradconform.core.contract.errors import Refusal, summarise

GRADCHECK = Checker("torch.autograd.gradcheck", "gradcheck")
GRADGRADCHECK = Checker("torch.autograd.gradcheck", "gradgradcheck")
ERROR = Checker("torch.autograd.gradcheck", "GradcheckError")
MISMATCH = ("Jacobian mismatch", "forward mode mismatch", "Numerical gradient for function expected to be zero")
# The original then tests only reentrancy, undefined and batched gradients, types and layouts, in a few calls.
WITHOUT_NUMBERS = {"fast_mode": True, "atol": math.inf}

Function = Callable[..., Any]


def gradcheck(
    func: Function,
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """A replacement for `torch.autograd.gradcheck` that takes the same arguments.

    A mismatch that torch's own checker reports stands, unless finer differences remove it at `atol` and `rtol`.

    Returns:
        Whether the check passes.

    Raises:
        GradcheckError: The check fails, and `raise_exception` is true.
    """
    given = dict(locals())
    __tracebackhide__ = True
    modes = ["rev"] * check_backward_ad + ["fwd"] * check_forward_ad
    return _decide(GRADCHECK, given, lambda: _question(func, _as_tuple(inputs), modes))


def gradgradcheck(
    func: Function,
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """A replacement for `torch.autograd.gradgradcheck` that takes the same arguments.

    Like the original, it checks the derivatives of the gradient and not the gradient itself. It decides, returns and
    raises in the same way as `gradcheck`.
    """
    given = dict(locals())
    __tracebackhide__ = True
    modes = ["rev"] * check_rev_over_rev + ["fwd"] * check_fwd_over_rev

    def ask() -> Question:
        from gradconform.backends.torch.pullback_function import pullback_function

        xs = _as_tuple(inputs)
        cotangents = None if grad_outputs is None else _as_tuple(grad_outputs)
        fn, args = guarded(pullback_function, lambda *xs: _as_tuple(func(*xs)), xs, cotangents)
        question = _question(with_names(fn, func, len(xs), range(len(xs))), args, modes)
        return replace(question, checks=(), is_about_gradient=True)

    return _decide(GRADGRADCHECK, given, ask)


def _decide(checker: Checker, given: dict[str, Any], ask: Callable[[], Question]) -> bool:
    __tracebackhide__ = True
    error: Any = ERROR.load()
    run = partial(checker.load(), **given | {"raise_exception": True})

    def without_numbers(**changes: Any) -> None:
        try:
            run(**WITHOUT_NUMBERS, **changes)
        except error:
            raise
        except RuntimeError:  # The fast mode cannot take an empty tensor, so the call is made as it was given.
            run(**changes)

    def ask_if_possible() -> Question:
        try:
            question = ask()
        except Refusal as refusal:
            return Question(backend="torch", fn=run, args=(), modes=(), obstacle=f"A call raised {summarise(refusal)}")
        if given["nondet_tol"] and not _is_repeatable(without_numbers):
            return replace(question, obstacle="The backward pass is not deterministic, and nondet_tol allows that.")
        return question

    terms = Terms(lambda dtype: (given["atol"], given["rtol"]), is_entrywise=not given["fast_mode"])
    original = Original(run=run, error=error, terms=terms, mismatch_words=MISMATCH, without_numbers=without_numbers)
    try:
        decide(ask_if_possible, original)
    except error:
        if given["raise_exception"]:
            raise
        return False
    return True


def _is_repeatable(without_numbers: Function) -> bool:
    with warnings.catch_warnings(), suppress(Refusal):
        warnings.simplefilter("ignore")  # They come again when the original is run.
        guarded(partial(without_numbers, nondet_tol=0.0))
        return True
    return False


def _question(func: Function, inputs: tuple[Any, ...], modes: list[str]) -> Question:
    """About the inputs and outputs that require a gradient. A tensor that is given twice is one input."""
    from gradconform.backends.torch.reach import outputs_and_reach

    first = {id(x): i for i, x in reversed(list(enumerate(inputs))) if getattr(x, "requires_grad", False) is True}
    positions = sorted(first.values())
    args = tuple(inputs[i] for i in positions)

    def whole(*chosen: Any) -> Any:
        given = dict(zip(map(id, args), chosen, strict=True))
        return func(*(given.get(id(x), x) for x in inputs))

    outputs, is_reached = guarded(outputs_and_reach, whole, args)
    is_kept = [getattr(output, "requires_grad", False) for output in _as_tuple(outputs)]

    def fn(*chosen: Any) -> Any:
        outputs = whole(*chosen)
        if all(is_kept) or not any(is_kept):
            return outputs
        return tuple(output if kept else None for output, kept in zip(outputs, is_kept, strict=True))

    return Question(
        backend="torch",
        fn=with_names(fn, func, len(inputs), positions),
        args=args,
        modes=modes,
        checks=("value", "layouts"),
        obstacle="The function gets one of its inputs from outside its arguments." if is_reached else "",
    )


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)
