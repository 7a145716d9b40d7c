"""Collective operations in a forward pass. One rank replays the tapes of all, where each is plain arithmetic."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradconform.backends.torch.recording.operators import named_arguments
from gradconform.backends.torch.widening import tensors_in

KINDS = {
    **dict.fromkeys(("all_reduce", "all_reduce_", "allreduce_"), "reduce"),
    **dict.fromkeys(("all_gather_into_tensor", "_allgather_base_", "allgather_"), "gather"),
    **dict.fromkeys(("reduce_scatter_tensor", "_reduce_scatter_base_"), "scatter"),
    **dict.fromkeys(("broadcast", "broadcast_"), "broadcast"),
}
REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "avg": torch.mean, "max": torch.amax, "min": torch.amin}


class Collective(NamedTuple):
    """It is the same on each of its members, by which their tapes are joined."""

    kind: str
    members: tuple[int, ...]
    number: int  # how many of this group's collectives came before it on the tape
    option: Any  # the reduction, or the position of the member that sends

    def __call__(self, given: Sequence[Tensor], member: int, shapes: Sequence[tuple[int, ...]]) -> Any:
        """One member's results, from what each member has given."""
        whole = given[self.option] if self.kind == "broadcast" else torch.stack(list(given))
        if self.kind in ("reduce", "scatter"):
            whole = REDUCTIONS[self.option](whole, 0)
        if self.kind == "scatter":
            whole = whole.reshape(len(given), -1)[member]
        parts = [part.reshape(shape) for part, shape in zip(whole.reshape(len(shapes), -1), shapes, strict=True)]
        return parts if len(parts) > 1 else parts[0]


def group_of(func: Any, args: Any, kwargs: Any) -> Any:
    """The process group of a collective, or None for an operator that only belongs to its library."""
    named = named_arguments(func, args, kwargs)
    if (group := named.get("process_group", named.get("group_name"))) is None:
        return None
    if isinstance(group, str):
        return torch._C._distributed_c10d._resolve_process_group(group)  # type: ignore[arg-type]
    return dist.ProcessGroup.unbox(group) if isinstance(group, torch.ScriptObject) else group


def filled_by(func: Any, args: Any) -> list[Tensor]:
    """What an operator of `torch.distributed` writes to. Their schemas do not say."""
    if func.namespace != "c10d" or func.__name__.startswith(("send", "barrier", "monitored_barrier")):
        return []
    return tensors_in(args[0] if isinstance(args[0], list) else args[:1])


def sent_by(func: Any, args: Any) -> list[Tensor]:
    is_apart = func.namespace == "c10d" and any(word in func.__name__ for word in ("gather", "scatter", "alltoall"))
    sent = args[is_apart]
    return tensors_in(sent if isinstance(sent, list) else [sent])


def wait_for(func: Any, result: Any) -> None:
    """Until the results of a collective can be read. Waiting for them again does no harm."""
    if func.namespace == "c10d":
        dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()
    elif func.namespace == "_c10d_functional":
        for tensor in tensors_in([result]):
            torch.ops._c10d_functional.wait_tensor(tensor)


class Numbering:
    def __init__(self) -> None:
        self._counts = Counter[tuple[int, ...]]()

    def collective(self, func: Any, args: Any, kwargs: Any) -> Collective | None:
        """None for one that cannot be replayed."""
        named, kind = named_arguments(func, args, kwargs), KINDS.get(func.overloadpacket.__name__)
        if kind is None or len(sent_by(func, args)) != 1:
            return None
        option = named.get("reduce_op", named.get("root_rank", named.get("src")))
        if isinstance(option, torch.ScriptObject):
            option = dist.ReduceOp.RedOpType(option.op()).name.lower()  # type: ignore[attr-defined]
        if kind in ("reduce", "scatter") and option not in REDUCTIONS:
            return None
        members = tuple(dist.get_process_group_ranks(group_of(func, args, kwargs)))
        self._counts[members] += 1
        return Collective(kind, members, self._counts[members], option)
