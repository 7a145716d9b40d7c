"""The backward passes of a script, and which of them make the loss of each optimiser's step."""

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from gradconform.backends.torch.recording.layout import local
from gradconform.backends.torch.recording.nodes import Node, behind, detached
from gradconform.backends.torch.recording.operators import Call
from gradconform.core.protocols.locator import Place

MEAN, SUM = 1, 2  # torch's codes for a loss's reduction
CARRIERS = ("_to_copy", "clone")  # They hand a loss on unchanged.


class Weighting(NamedTuple):
    """What a loss is made of."""

    factors: tuple[float, ...]  # the constants that it was multiplied by, the last first
    tokens: int | None  # the count of its terms, if that is known
    is_mean: bool  # of those terms, as against their sum


@dataclass(eq=False)
class Pass:
    """Tensors are given by their ids, and under FSDP2 they are those that an optimiser holds."""

    loss: Node
    value: float
    place: Place | None
    moved: set[int]  # the tensors that its loss depends on, with explicit detaches held fixed
    reached: set[int]  # the same through those detaches
    accumulates: bool = True  # It is a call of `backward`, and not of `grad`.
    loss_scale: float = 1.0  # that of a `GradScaler`
    earlier: set[int] = field(default_factory=set)  # the tensors that had a gradient before it
    filled: set[int] = field(default_factory=set)  # the tensors that it has left one on
    cleared: set[int] = field(default_factory=set)  # those of them that have lost it since
    served: set[int] = field(default_factory=set)  # the optimisers that have stepped on it
    # It has overflowed, or served something other than an optimiser, such as an adversarial input. It may be cleared.
    is_spent: bool = False

    def is_cleared_from(self, tensors: Collection[int]) -> bool:
        return bool(own := self.filled.intersection(tensors)) and own <= self.cleared


def passes_of(passes: list[Pass], optimizer: int, own: set[int], others: set[int]) -> list[Pass]:
    """Those that a step is meant to use. `own` are its tensors and those of no optimiser, and `others` the rest."""
    due = [one for one in passes if optimizer not in one.served and not (one.is_spent and one.is_cleared_from(own))]
    due = [one for one in due if one.accumulates] or due
    due = [one for one in due if one.moved & own] or [one for one in due if one.reached & own] or due[-1:]
    # A generator's loss also fills the critic's gradients, and clearing those loses nothing.
    for_others = [one for one in due if one.served or (one.filled - one.cleared) & others]
    kept = [one for one in due if one not in for_others or not one.is_cleared_from(own)]
    # A loss may serve several optimisers. Beside a new loss of another kind, it is only left over.
    places = {one.place for one in kept if not one.served}
    return [one for one in kept if not places or one.place in places] or due[-1:]


def weighting(loss: Node) -> Weighting:
    """For the node of `weighted`."""
    (node, *others), (cotangent, *_) = loss.args
    if others or cotangent.numel() != 1 or cotangent.is_complex() or not isinstance(node, Node):
        return Weighting((), None, False)
    factors = [float(cotangent)]
    while step := _scaling(node):
        node, factors = step[0], [*factors, step[1]]
    factors = [factor for factor in factors if factor != 1]
    terms = [one for one in behind(node, through_detaches=False) if _name(one).startswith("nll_loss")]
    if len(terms) == 1 and terms[0].args[3] in (MEAN, SUM):
        _, target, _, reduction, ignored = terms[0].args
        is_whole = node.op is operator.getitem and node.args[0] is terms[0]
        tokens = int((target != ignored).sum()) if reduction == MEAN or is_whole else None
        return Weighting(tuple(factors), tokens, reduction == MEAN)
    if _name(node) == "sum" and factors and factors[-1] < 1 and (count := round(1 / factors[-1], 2)).is_integer():
        return Weighting(tuple(factors[:-1]), int(count), True)  # a masked mean
    return Weighting(tuple(factors), None, False)


def holding_gradients(tensors: Iterable[Tensor]) -> tuple[set[int], bool]:
    """The ids of those whose gradient is not zero, and whether all of these are finite."""
    extents = {id(one): _extent(local(one.grad)) for one in tensors if one.is_leaf and one.grad is not None}
    return {key for key, extent in extents.items() if extent}, all(one < float("inf") for one in extents.values())


def _extent(gradient: Tensor) -> float:
    values = gradient.coalesce().values() if gradient.is_sparse else gradient
    return float(sum(map(abs, (values.abs() if values.is_complex() else values).aminmax()))) if values.numel() else 0.0


def _name(node: Node) -> str:
    return node.op.name.split(".")[1].removesuffix("_") if isinstance(node.op, Call) else ""


def _scaling(node: Node) -> tuple[Node, float] | None:
    """If the node is a constant times another: that one, and the constant."""
    name = _name(node)
    if name in CARRIERS:
        return node.args[0], 1.0
    orders = [node.args[:2], node.args[1::-1]] if name == "mul" else [node.args[:2]] * (name == "div")
    for inner, constant in orders:
        if isinstance(inner, Node) and inner.live and (number := _number(constant)):
            return inner, number if name == "mul" else 1 / number
    return None


def _number(operand: Any) -> float | None:
    value = operand.args[1] if isinstance(operand, Node) and operand.op is detached else operand
    is_single = isinstance(value, Tensor) and value.numel() == 1 and not value.is_complex()
    return float(value) if is_single or isinstance(value, int | float) else None
