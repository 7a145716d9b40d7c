"""Writing one custom rule, and one case around it, for each framework's own extension point."""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from gradconform.cases.reference.thread import Reproduction, Thread
from gradconform.core.contract.case import Builder
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Kind
from gradconform.core.protocols.arrays import Array

FRAMEWORKS = ("torch", "jax", "autograd")

Forward = Callable[..., Array]
Backward = Callable[..., tuple[Array, ...]]  # takes the cotangent and then the arguments


def on_each(
    thread: Thread, name: str, kind: Kind | None, frameworks: tuple[str, ...] = FRAMEWORKS, **options: Any
) -> Callable[[Builder], Builder]:
    """Declare a builder whose first argument is the framework's name. Without a kind it is the corrected form."""

    def record(build: Builder) -> Builder:
        for framework in frameworks:
            bound = update_wrapper(partial(build, framework), build, ("__module__",))
            del bound.__wrapped__  # so that its signature is the shorter one
            case = Reproduction(
                id=f"reference/{name}/{framework}",
                build=bound,
                backends=(framework,),
                options=Options(**options),
                role="reproduction" if kind else "conformance",
                must_find=kind,
                source=thread.source,
                summary=inspect.getdoc(build) or "",
            )
            thread.cases.append(case)
        return build

    return record


def with_rule(framework: str, forward: Forward, backward: Backward) -> Forward:
    """`forward`, with `backward` as its pullback."""
    return {"torch": _function, "jax": _custom_vjp, "autograd": _primitive}[framework](forward, backward)


def _function(forward: Forward, backward: Backward) -> Forward:
    import torch

    class Rule(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Array) -> Array:
            ctx.save_for_backward(*args)
            return forward(*args)

        @staticmethod
        def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
            return backward(*cotangents, *ctx.saved_tensors)

    return Rule.apply


def _custom_vjp(forward: Forward, backward: Backward) -> Forward:
    import jax

    rule = jax.custom_vjp(forward)
    rule.defvjp(lambda *args: (forward(*args), args), lambda args, cotangent: backward(cotangent, *args))
    return rule


def _primitive(forward: Forward, backward: Backward) -> Forward:
    from autograd.extend import defvjp_argnums, primitive

    def make_pullback(wanted: tuple[int, ...], value: Array, args: tuple[Array, ...], keywords: Any) -> Any:
        return lambda cotangent: [part for i, part in enumerate(backward(cotangent, *args)) if i in wanted]

    defvjp_argnums(rule := primitive(forward), make_pullback)
    return rule
