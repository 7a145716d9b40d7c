"""The backward passes that no optimiser has finished with, and what has become of their gradients."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradconform.backends.torch.recording.layout import copy_of, local, storage_of
from gradconform.backends.torch.recording.nodes import Node, Source
from gradconform.backends.torch.recording.program import weighted
from gradconform.backends.torch.recording.tape import Tape
from gradconform.backends.torch.training.census import sharded_owners
from gradconform.backends.torch.training.passes import Pass, holding_gradients
from gradconform.backends.torch.training.shards import weight_of
from gradconform.core.binding import frames


class Ledger:
    def __init__(self, tape: Tape) -> None:
        self.tape, self.passes = tape, list[Pass]()
        self.owners: dict[int, Tensor] = {}  # as `sharded_owners` gives them
        self.gradients: dict[int, Tensor] = {}  # as the latest pass left them, for parameters that no optimiser holds
        self._input_gradients: dict[Any, Pass] = {}  # by storage
        self._writes = tape.sources.writes

    def owner(self, source: Source) -> Tensor:
        """The tensor that gets the source's gradient."""
        return self.owners.get(id(source.tensor), source.tensor)

    def tensors(self, among: Collection[int]) -> dict[int, Tensor]:
        return {id(one): one for one in map(self.owner, self.tape.sources.by_id.values()) if id(one) in among}

    def sources(self, owners: Collection[int]) -> list[Source]:
        return [source for source in self.tape.sources.by_id.values() if id(self.owner(source)) in owners]

    def pass_for(self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Pass:
        """The pass that would start from these outputs."""
        outputs = [output.trigger_wait() if hasattr(output, "trigger_wait") else output for output in outputs]
        weights = [copy_of(local(one)) * (weight_of(y) or 1) for y, one in zip(outputs, cotangents, strict=True)]
        value = float(weighted([local(output).detach() for output in outputs], weights))
        with torch.enable_grad():
            return self.pass_from(self.tape.node(weighted, outputs, weights), value)

    def pass_from(self, loss: Node, value: float) -> Pass:
        self.owners = sharded_owners()
        moved, reached = (
            {id(self.owner(one)) for one in self.tape.sources.among(bits)} for bits in (loss.live, loss.reach)
        )
        return Pass(loss, value, frames.call_site(None).place, moved, reached)

    def begin(self, one: Pass) -> None:
        one.earlier = self.note_cleared()
        self.passes += [one] * bool(one.reached)

    def end(self, one: Pass, held: Collection[int]) -> None:
        """`held` has the tensors that optimisers hold."""
        tensors = self.tensors(one.moved)
        one.filled, is_finite = holding_gradients(tensors.values())
        for other in (other for other in self.passes if not is_finite and other.moved & one.moved):
            other.is_spent = True  # Their sum is lost.
        for key, tensor in tensors.items():
            if key in held or (gradient := tensor.grad) is None:
                continue
            if isinstance(tensor, torch.nn.Parameter):
                self.gradients[key] = gradient
            elif (storage := storage_of(gradient)) is not None:
                self._input_gradients[storage] = one

    def note_use(self, tensors: Iterable[Tensor]) -> None:
        """A pass has served its purpose if the gradient of an input is read."""
        for tensor in tensors if self._input_gradients else ():
            if one := self._input_gradients.pop(storage_of(tensor), None):
                one.is_spent = True

    def note_cleared(self) -> set[int]:
        """Returns the tensors that have a gradient."""
        sources = self.tape.sources
        holding = holding_gradients(map(self.owner, sources.by_id.values()))[0]
        for one in self.passes:
            one.cleared |= one.filled - holding
            one.is_spent |= sources.writes > self._writes  # It has moved the weights by hand, as SAM does.
        self._writes = sources.writes
        return holding

    def before_update(self, updated: Collection[int], holders: dict[int, set[int]] | None) -> None:
        """Given each optimiser's tensors by its id, all that none of them can need again is freed."""
        sources = self.sources(updated)
        if holders is not None:
            self.passes = [
                one for one in self.passes if any(one.moved & holders[key] for key in holders.keys() - one.served)
            ]
            self.tape.forget(sum(source.bit for source in sources))
            self.gradients, self._input_gradients = {}, {}
        self.tape.sources.before_update(set(sources))
        self._writes = self.tape.sources.writes
