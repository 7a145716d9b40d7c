"""A recorded loss as a list of instructions, which can be sent to another rank and replayed there."""

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradconform.backends.patching import mapped
from gradconform.backends.torch.recording.collectives import Collective
from gradconform.backends.torch.recording.nodes import Leaf, Node, Site, Source, behind, detached, given, unseen
from gradconform.backends.torch.recording.operators import Call
from gradconform.backends.torch.widening import WIDER, tensors_in, widen
from gradconform.core.contract.errors import Refusal, Unsupported, summarise

OUT_OF_STEP = "the ranks' losses depend on different collective calls, so their forward passes cannot be replayed"


class Result(NamedTuple):
    """That of an earlier instruction."""

    serial: int


class Variable(NamedTuple):
    """The operation of a parameter. It moves with the point of a replay, from the value that was recorded."""

    name: str
    indices: Tensor | None  # of a shard's entries, among those of the whole parameter
    differs: bool = False  # The recorded value is not that of the point.

    def part(self, whole: Tensor) -> Tensor:
        return whole if self.indices is None else whole.reshape(-1)[self.indices.to(whole.device)]


class Instruction(NamedTuple):
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    live: int
    reach: int
    site: Site | None

    @property
    def inputs(self) -> list[int]:
        found: list[Any] = []
        mapped(found.append, (self.args, self.kwargs))
        return [item.serial for item in found if isinstance(item, Result)]


class NoFloat64(Refusal):
    def __init__(self, op: Any, reason: str) -> None:
        super().__init__(f"{getattr(op, 'name', op)} does not run in float64: {reason}")
        self.op = op


class Program:
    """The last instruction gives the loss."""

    def __init__(self, instructions: dict[int, Instruction], bits: Mapping[str, int], rank: int) -> None:
        """`bits` has the sources of each parameter, by its name. What the loss does not need is left out."""
        self.bits, self.rank, self.instructions = bits, rank, dict[int, Instruction]()
        self._spent: dict[int, list[int]] = {}  # the results that no instruction needs after each one
        needed = {next(reversed(instructions))}
        for serial in (serial for serial in reversed(instructions) if serial in needed):
            self._spent[serial] = [one for one in set(instructions[serial].inputs) if one not in needed]
            needed.update(self._spent[serial])
        self.instructions = {serial: one for serial, one in instructions.items() if serial in needed}

    @classmethod
    def of(cls, loss: Node, variables: Mapping[Source, Variable], rank: int) -> "Program":
        def portable(item: Any) -> Any:
            if isinstance(item, torch.device):
                return torch.device(item.type) if rank else item
            return Result(item.serial) if isinstance(item, Node) else item

        def instruction(node: Node) -> Instruction:
            op = variables.get(node.source, given) if isinstance(node, Leaf) and node.reach else node.op
            args, kwargs = mapped(portable, (node.args, node.kwargs))
            return Instruction(op, args, kwargs, node.live, node.reach, node.site)

        bits: dict[str, int] = {}
        for source, variable in variables.items():
            bits[variable.name] = bits.get(variable.name, 0) | source.bit
        return cls({node.serial: instruction(node) for node in behind(loss)}, bits, rank)

    @property
    def has_collectives(self) -> bool:
        return any(isinstance(one.op, Collective) for one in self.instructions.values())

    def names(self, sources: int) -> list[str]:
        return [name for name, bits in self.bits.items() if bits & sources]

    def changed(self, changes: Mapping[int, Instruction]) -> "Program":
        return Program(self.instructions | dict(changes), self.bits, self.rank)

    def holding_detaches(self, but_of: Collection[str] = ()) -> "Program":
        """With each explicit detach held at its recorded value, unless one of these parameters moves it."""
        free = sum(self.bits.get(name, 0) for name in but_of)
        held = {i: one for i, one in self.instructions.items() if one.op is detached and not one.reach & free}
        return self.changed({i: one._replace(op=given, args=one.args[1:]) for i, one in held.items()})

    def run(
        self, point: Mapping[str, Tensor], origin: Mapping[str, Tensor], types: set[str] | None, kept: Any = None
    ) -> Generator[tuple[Collective, Tensor], Sequence[Tensor], Tensor]:
        """It pauses at each collective, for what the other members give.

        Args:
            point: The parameters that move.
            origin: Their values in the recording.
            types: If given, every operation runs in float64, and the types that it replaces are added to this.
            kept: A dict that is to get the results of the instructions which it has as keys.
        """
        results: dict[int, Any] = {}
        for serial, (op, args, kwargs, *_) in self.instructions.items():
            if isinstance(op, Variable) and op.name in point:
                value = op.part(point[op.name])
                result = value + (args[0].to(value.dtype) - op.part(origin[op.name])) if op.differs else value
            else:
                args, kwargs = mapped(
                    lambda item: results[item.serial] if type(item) is Result else item, (args, kwargs)
                )
                args, kwargs = (args, kwargs) if types is None else widen((args, kwargs), types)
                if isinstance(op, Collective):
                    result = op((yield op, args[0]), op.members.index(self.rank), args[1])
                else:
                    result = args[0] if isinstance(op, Variable) else _call(op, args, kwargs, types is not None)
            results[serial] = result
            if kept and serial in kept:
                kept[serial] = result
            for spent in self._spent[serial]:
                del results[spent]
        return result


def run_together(runs: Sequence[Generator[Any, Any, Tensor]], ranks: Sequence[int]) -> list[Tensor]:
    """The loss of each rank's program."""
    posted: dict[Collective, dict[int, Tensor]] = {}
    waiting: dict[int, Collective | None] = dict.fromkeys(range(len(runs)))
    losses = {}
    while waiting:
        if not (ready := [i for i, op in waiting.items() if op is None or len(posted[op]) == len(op.members)]):
            raise Unsupported(OUT_OF_STEP)
        for i in ready:
            try:
                op, value = runs[i].send((last := waiting[i]) and [posted[last][rank] for rank in last.members])
                waiting[i], posted.setdefault(op, {})[ranks[i]] = op, value
            except StopIteration as end:
                losses[i] = end.value
                del waiting[i]
    return [losses[i] for i in range(len(runs))]


def cut(instruction: Instruction, result: Any) -> Instruction:
    """The instruction as a constant that nothing can be judged through."""
    site = Site(f"the operator {instruction.op.name.rpartition('.')[0]}, which has no float64 form", None)
    return instruction._replace(op=unseen, args=(result,), kwargs={}, site=site)


def weighted(outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Tensor:
    """What a backward pass from these outputs takes the gradient of."""
    terms = ((output * weight.conj()).real.sum() for output, weight in zip(outputs, cotangents, strict=True))
    return sum((term.to(torch.promote_types(term.dtype, torch.float32)) for term in terms), torch.zeros(()))


def _call(op: Any, args: Any, kwargs: Any, is_wide: bool) -> Any:
    if not (is_wide and isinstance(op, Call)):
        return op(*args, **kwargs)
    try:
        result = op(*args, **kwargs)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # noqa: BLE001  It is the framework's, or a custom operator's.
        raise NoFloat64(op, summarise(error)) from None
    if any(tensor.dtype in WIDER for tensor in tensors_in([result])[:1]):
        raise NoFloat64(op, "its result has a narrower type")
    return result
