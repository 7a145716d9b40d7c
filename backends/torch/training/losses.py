"""The recorded losses of one step on all ranks, as one function of the whole parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradconform.backends.torch.recording.nodes import Site, given, unseen
from gradconform.backends.torch.recording.program import (
    OUT_OF_STEP,
    Instruction,
    Program,
    Variable,
    cut,
    run_together,
)
from gradconform.backends.torch.training.account import Loss
from gradconform.backends.torch.training.shards import Part, whole_of
from gradconform.core.contract.errors import Unsupported

Point = Mapping[str, Tensor]

UNDECLARED = (
    "The ranks hold different values of {}, and their forward passes communicate. Nothing says how such shards make "
    "up a whole parameter. Hold them in DTensors, or check the layer in one process against its plain form with twin=."
)


class Losses:
    """Their sum, averaged over the ranks. They are replayed one at a time, or one for each rank where those talk."""

    def __init__(self, groups: list[list[Program]], origin: dict[str, Tensor], ranks: int) -> None:
        self.groups, self.origin, self._ranks = groups, origin, ranks

    @classmethod
    def of(cls, by_rank: Sequence[Sequence[Loss]], shapes: Mapping[str, tuple[int, ...]], origin: Point) -> "Losses":
        """A parameter that `origin` lacks is put together from what the losses have read. Raises Unsupported."""
        programs = [[loss.program for loss in losses] for losses in by_rank]
        every = [program for own in programs for program in own]
        is_joined = any(program.has_collectives for program in every)
        if is_joined and len(set(map(len, programs))) > 1:
            raise Unsupported(OUT_OF_STEP)
        parts: dict[str, dict[int, Part]] = {}  # for each rank, the last version that it has read
        for rank, one in ((program.rank, one) for program in every for one in program.instructions.values()):
            if isinstance(one.op, Variable) and one.op.name not in origin:
                if one.op.indices is None and tuple(one.args[0].shape) != shapes[one.op.name]:
                    raise Unsupported(UNDECLARED.format(one.op.name))
                parts.setdefault(one.op.name, {})[rank] = Part(one.args[0], one.op.indices)
        origin = {**{name: whole_of(list(own.values()), shapes[name], "amax") for name, own in parts.items()}, **origin}

        def marked(one: Instruction) -> Instruction:
            whole = origin[one.op.name]
            if whole is one.args[0] or torch.equal(one.op.part(whole).nan_to_num(), one.args[0].nan_to_num()):
                return one
            if is_joined and len(parts.get(one.op.name, ())) > 1:
                raise Unsupported(UNDECLARED.format(one.op.name))
            return one._replace(op=one.op._replace(differs=True))

        groups = [list(group) for group in zip(*programs, strict=True)] if is_joined else [[one] for one in every]
        return cls(groups, origin, len(by_rank)).edited(
            lambda one: marked(one) if isinstance(one.op, Variable) else one
        )

    @property
    def programs(self) -> list[Program]:
        return [program for group in self.groups for program in group]

    @property
    def order(self) -> list[str]:
        """The parameters that they read, in the order of their first use."""
        names: dict[str, None] = {}
        for program in self.programs:
            read = (program.instructions[i].op for one in program.instructions.values() for i in one.inputs)
            names |= dict.fromkeys(op.name for op in read if isinstance(op, Variable))
        return list(names)

    def each(self, change: Callable[[Program], Program]) -> "Losses":
        return Losses([list(map(change, group)) for group in self.groups], self.origin, self._ranks)

    def edited(self, edit: Callable[[Instruction], Instruction]) -> "Losses":
        return self.each(lambda program: program.changed({i: edit(one) for i, one in program.instructions.items()}))

    def gaps(self, *, holds_detaches: bool) -> dict[str, Site]:
        """For each parameter that moves them through something that cannot be replayed, what that is."""
        found = ((program, one) for program, one in self._instructions() if one.op is unseen and one.site)
        return {name: one.site for p, one in found for name in p.names(one.live if holds_detaches else one.reach)}  # type: ignore[misc]

    def stops(self) -> dict[Site, list[str]]:
        """The explicit detaches that are held fixed, each with the parameters behind it."""
        stops: dict[Site, list[str]] = {}
        for program, one in self._instructions():
            if one.op is given and one.site and not one.live and (names := program.names(one.reach)):
                stops.setdefault(one.site, []).extend(names)
        return stops

    def without(self, op: Any) -> "Losses":
        """With each use of the operator replaced by the result that it has had."""
        groups = []
        for group in self.groups:
            kept = [{i: None for i, one in program.instructions.items() if one.op == op} for program in group]
            with torch.no_grad():
                self._run(group, {}, None, kept)
            pairs = zip(group, kept, strict=True)
            groups.append([p.changed({i: cut(p.instructions[i], one) for i, one in own.items()}) for p, own in pairs])
        return Losses(groups, self.origin, self._ranks)

    def value(self, point: Point, types: set[str] | None = None) -> float:
        """With `types` it is computed in float64, and the types that this replaces are added there."""
        with torch.no_grad():
            return sum(float(self._run(group, point, types)) for group in self.groups) / self._ranks

    def gradient(self, point: Point, types: set[str] | None = None) -> tuple[float, list[Tensor]]:
        """The value too."""
        leaves, total = {name: value.detach().requires_grad_() for name, value in point.items()}, 0.0
        for group in self.groups:
            with torch.enable_grad():
                loss = self._run(group, leaves, types)
            if loss.requires_grad:
                loss.backward(inputs=list(leaves.values()))
            total += float(loss.detach())
        found = [torch.zeros_like(one) if one.grad is None else one.grad.to_dense() for one in leaves.values()]
        return total / self._ranks, found if self._ranks == 1 else [one.div_(self._ranks) for one in found]

    def _run(self, group: list[Program], point: Point, types: set[str] | None, kept: Any = None) -> Tensor:
        runs = [program.run(point, self.origin, types, kept and kept[i]) for i, program in enumerate(group)]
        return torch.stack(run_together(runs, [program.rank for program in group])).sum()

    def _instructions(self) -> Iterator[tuple[Program, Instruction]]:
        return ((program, one) for program in self.programs for one in program.instructions.values())
