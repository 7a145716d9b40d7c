"""Checking derivatives that the user has written. A Hessian is checked as the Jacobian of the gradient."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from gradconform.backends.by_hand import OnFramework
from gradconform.core.binding.door import CallCounter, guarded
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal
from gradconform.core.contract.results import Result
from gradconform.core.engine import trial_context
from gradconform.core.protocols.backend import Backend
from gradconform.run.by_hand import dot_product
from gradconform.run.by_hand.stage import Stage
from gradconform.run.registry import array_owners

Judge = Callable[[Case, CallCounter], Result]
NOT_APPLICABLE = ("second-order", "batched", "layouts")


def backend_for(case: Case, plain: Backend) -> Backend:
    """The backend that knows the arrays of the case's arguments."""
    with suppress(Refusal), trial_context(case, plain):
        args = guarded(case, plain.xp)[1]
        return next(map(OnFramework, array_owners(None, (*args, *(case.options.kwargs or {}).values()))), plain)
    return plain


def judge(case: Case, backend: Backend, seed: int, counter: CallCounter, run: Judge) -> Result:
    """The result for the first derivatives, and if that is a pass, for each form of the Hessian."""
    options = case.options
    checks = tuple(name for name in case.checks if name not in NOT_APPLICABLE)
    case = replace(case, options=replace(options, wrt=(0,), checks=checks, opens_wrappers=False))
    result = _first_order(case, backend, seed, counter, run)
    # Unless one function gives both, calls of the gradient are not calls of the function.
    later = counter if options.gradient is True else replace(counter)
    for name in (name for name in ("hessian", "hessp") if getattr(options, name) is not None):
        if result.status != "pass":
            break
        plain = replace(case.options, reference=None, surrogate=None, order=None, jvp=None)
        stage = Stage(replace(case, options=plain), backend, name)
        second = stage.reworded(run(stage.case, later))
        result = replace(  # The verdict is that of the last stage, since those before it have passed.
            second,
            reason=second.reason and f"The gradient is confirmed, and {name}= is not. {second.reason}",
            checked=(*result.checked, *[name] * (second.status in ("pass", "fail"))),
            not_checked=result.not_checked,
            resolution=result.resolution,
            notes=result.notes,
            seconds=result.seconds + second.seconds,
            calls=counter.count,
        )
    return result


def _first_order(case: Case, backend: Backend, seed: int, counter: CallCounter, run: Judge) -> Result:
    options = case.options
    name = next(name for name in ("gradient", "jacobian", "vjp", "jvp") if getattr(options, name) is not None)
    if options.jvp is not None:  # It is given to be checked, with as much care as an adjoint.
        checks = (*case.checks, "forward")
        case = replace(case, options=replace(options, checks=checks, all_modes=True, is_forward_only=name == "jvp"))
    stage = Stage(case, backend, name)
    has_both = options.jvp is not None and name != "jvp" and options.order is None
    products = dot_product.measured(stage.case, backend, seed, counter) if has_both else None
    return dot_product.with_products(stage.reworded(run(stage.case, counter)), products)
