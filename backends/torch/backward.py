"""The gradient that `backward()` would leave in `.grad`.

`torch.autograd.grad` nearly always gives the same, has no side effects and nests, so it is used wherever it can be.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from gradconform.backends.torch.graph import graph_nodes

Tensors = Sequence[Tensor]
Gradients = Sequence[Tensor | None]


def pull(outputs: Tensors, xs: Tensors, seeds: Tensors) -> Gradients:
    """`xs` are leaves. The graph is kept for further calls."""
    found = None if _may_skip_work(outputs, xs) else _by_grad(outputs, xs, seeds)
    return _by_backward(outputs, xs, seeds) if found is None else found


def needs_backward(outputs: Tensors, xs: Tensors) -> bool:
    """Whether `autograd.grad`, which every transform builds on, misses some of what `backward()` does."""
    if not any(map(_has_late_hooks, xs)) and not any(hasattr(node, "_forward_cls") for node in graph_nodes(outputs)):
        return False
    seeds = [torch.ones_like(y) for y in outputs]
    if any(map(_has_late_hooks, xs)) or (found := _by_grad(outputs, xs, seeds)) is None:
        return True
    if not _may_skip_work(outputs, xs):
        return False
    return [g is None for g in found] != [g is None for g in _by_backward(outputs, xs, seeds)]


def accumulated(forward: Callable[[], Tensors], xs: Tensors, passes: Sequence[Tensors]) -> Gradients | None:
    """`.grad` after a pass for each set of cotangents, or None if only torch's own code runs in them."""
    with _empty_grads(xs):
        for cotangents in passes:
            live = [(y, w) for y, w in zip(forward(), cotangents, strict=True) if y.requires_grad]
            outputs = [y for y, _ in live]
            has_hooks = any(x._backward_hooks or _has_late_hooks(x) for x in xs)
            if not (has_hooks or any(hasattr(node, "_forward_cls") for node in graph_nodes(outputs))):
                return None
            torch.autograd.backward(outputs, [w for _, w in live], retain_graph=True)
        return [x.grad for x in xs]


def may_take_part(x: Tensor) -> bool:
    """Whether a pass can end at the caller's own tensor: not if that runs the caller's graph, or an update."""
    return x.requires_grad and x.is_leaf and not _has_late_hooks(x)


def copy_hooks(original: Tensor, stand_in: Tensor) -> None:
    """Give a tensor that takes a parameter's place the parameter's hooks, once."""
    if not (stand_in.requires_grad and stand_in.is_leaf) or stand_in._backward_hooks or _has_late_hooks(stand_in):
        return
    for hook in (original._backward_hooks or {}).values():
        stand_in.register_hook(hook)
    for hook in (original._post_accumulate_grad_hooks or {}).values():
        stand_in.register_post_accumulate_grad_hook(hook)


def _has_late_hooks(x: Tensor) -> bool:
    return bool(x._post_accumulate_grad_hooks)


def _may_skip_work(outputs: Tensors, xs: Tensors) -> bool:
    """`autograd.grad` runs no hook on `.grad`, and no rule whose inputs lead only to other leaves."""
    if any(map(_has_late_hooks, xs)):
        return True
    nodes = list(graph_nodes(outputs))
    ours = set(map(id, xs))
    return any(hasattr(node, "_forward_cls") for node in nodes) and any(id(x) not in ours for x in _leaves(nodes))


def _leaves(nodes: Any) -> list[Tensor]:
    return [node.variable for node in nodes if hasattr(node, "variable")]


def _by_grad(outputs: Tensors, xs: Tensors, seeds: Tensors) -> Gradients | None:
    """None if a rule refuses `autograd.grad`, or writes to `.grad` itself."""
    with _empty_grads(xs):
        try:
            found = torch.autograd.grad(outputs, xs, seeds, retain_graph=True, allow_unused=True)
        except RuntimeError as error:
            if ".grad()" not in str(error):  # Reentrant checkpoints, torch's and their copies, name it.
                raise
            return None
        return found if all(x.grad is None for x in xs) else None


def _by_backward(outputs: Tensors, xs: Tensors, seeds: Tensors) -> Gradients:
    with _empty_grads(xs):
        torch.autograd.backward(outputs, seeds, retain_graph=True)
        return [x.grad for x in xs]


@contextmanager
def _empty_grads(xs: Tensors) -> Iterator[None]:
    """Start each leaf that a backward pass reaches from an empty `.grad`, and put its own back at the end.

    A rule may run a backward pass of its own, through tensors of the user's that the outer graph does not show.
    """
    saved: dict[int, tuple[Tensor, Tensor | None]] = {}
    backward = torch.autograd.backward

    def set_aside(leaves: Tensors) -> None:
        for leaf in leaves:
            if id(leaf) not in saved:
                saved[id(leaf)] = leaf, leaf.grad
                leaf.grad = None

    def watched(tensors: Any, *args: Any, **kwargs: Any) -> None:
        set_aside(_leaves(graph_nodes([tensors] if isinstance(tensors, Tensor) else tensors)))
        backward(tensors, *args, **kwargs)

    set_aside(xs)
    try:
        with mock.patch.object(torch.autograd, "backward", watched):
            yield
    finally:
        for leaf, grad in saved.values():
            leaf.grad = grad
