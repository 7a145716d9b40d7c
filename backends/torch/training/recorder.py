"""Recording a training loop on a tape, and giving an account of each optimiser step."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradconform.backends.patching import passed_on
from gradconform.backends.torch.recording import compiled
from gradconform.backends.torch.recording.layout import copy_of, local, storage_of
from gradconform.backends.torch.recording.nodes import Node, Source
from gradconform.backends.torch.recording.operators import results_of
from gradconform.backends.torch.recording.program import Program, Variable, weighted
from gradconform.backends.torch.recording.rules import Rules
from gradconform.backends.torch.recording.tape import Tape
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training import masters
from gradconform.backends.torch.training.account import Account, CustomRule, Loss, Parameter
from gradconform.backends.torch.training.census import Census, sharded_owners
from gradconform.backends.torch.training.following import Follower, Given, held_by, is_tracing
from gradconform.backends.torch.training.passes import Pass, holding_gradients, passes_of, weighting
from gradconform.backends.torch.training.shards import Part, indices_of, weight_of
from gradconform.backends.torch.training.team import rank, world_size
from gradconform.backends.torch.widening import tensors_in
from gradconform.core.binding import footprint, frames
from gradconform.core.protocols.slots import Slot

# A replay keeps about every other result for its backward pass, in float64.
BYTES_PER_ENTRY = torch.float64.itemsize / 2
TOO_LARGE = "the step {}. Watch a smaller model or batch: most faults in a loop show at any size"
UNKNOWN_MASTERS = (
    "The optimiser holds tensors that have gradients and that the loss does not use, and they are not plain copies of "
    "the model's parameters. So it is not known which gradient each parameter gets."
)

Received = dict[int, tuple[Tensor, Given | None]]  # each parameter with its gradient, by its id


class Recorder(Follower):
    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape(self.trained)
        self.rules = Rules(self.tape, lambda: self.recording_tape is not None)
        self.passes: list[Pass] = []
        self.refusal = ""
        self._owners: dict[int, Tensor] = {}
        self._gradients: dict[int, Tensor] = {}  # as the latest pass left them, for parameters that no optimiser holds
        self._input_gradients: dict[Any, Pass] = {}  # by storage
        self._writes, self._checked_entries = 0, 0
        self._unused_loss: Tensor | None = None  # the latest single number, for a step that no backward pass precedes
        self._copied: set[int] = set()  # the parameters that have master copies
        self.variables: dict[Source, Variable] = {}  # those of the latest account

    @property
    def recording_tape(self) -> Tape | None:
        is_seen = self.is_on and torch._C._len_torch_dispatch_stack() and not is_tracing()
        return self.tape if is_seen and not self.refusal else None

    @contextmanager
    def installed(self, optimizers: Sequence[Optimizer] | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self.rules.installed())
            stack.enter_context(compiled.followed(self))
            stack.enter_context(super().installed(optimizers))
            yield

    def reset(self) -> None:
        """Free all that has been recorded."""
        self.tape.clear()
        self.rules.used.clear()
        self.passes, self._gradients, self._input_gradients, self._owners, self.variables = [], {}, {}, {}, {}
        self._unused_loss, self._checked_entries = None, 0

    def on_wrappers(self, tensors: list[Tensor]) -> None:
        if not self.refusal:
            self.tape.notice(tensors)

    def on_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.refusal:
            return passed_on(func, *args, **kwargs)
        for tensor in tensors_in(args) if self._input_gradients else ():
            if one := self._input_gradients.pop(storage_of(tensor), None):
                one.is_spent = True
        entries, result = self.tape.entries, self.rules.run(func, args, kwargs)
        if self.tape.entries > entries and not self.rules.is_inside:
            numbers = (tensor.detach() for tensor in results_of([], result) if tensor.ndim == 0)
            self._unused_loss = next(numbers, self._unused_loss)
        if self.tape.entries > 2 * self._checked_entries:
            self._require_memory()
        return result

    @contextmanager
    def on_backward(self, outputs: Any, cotangents: Any, inputs: Any, *, accumulates: bool) -> Iterator[list[Tensor]]:
        is_plain = all(isinstance(output, Tensor) for output in outputs)
        if not self.is_wanted or self.refusal or self.rules.is_inside or not is_plain:
            yield []
            return
        with unobserved(keeps_grad_mode=True), torch.enable_grad():
            one = self.pass_for(outputs, cotangents)
            only = set(map(id, inputs)) if inputs else one.reached
            one.moved, one.reached, one.accumulates = one.moved & only, one.reached & only, accumulates
            one.earlier = self._note_cleared()
        self.passes += [one] * bool(one.reached)
        sources = [source.tensor for source in self.tape.sources.among(one.loss.live)]
        parameters = [self.owner(tensor) for tensor in sources if id(self.owner(tensor)) in one.moved]
        yield parameters
        with unobserved():
            one.filled, is_finite = holding_gradients(parameters)
        one.is_spent, self._unused_loss, self.tape.entries = not is_finite, None, 0
        for tensor in (tensor for tensor in parameters if tensor.grad is not None and id(tensor) not in self.trained):
            if isinstance(tensor, torch.nn.Parameter):
                self._gradients[id(tensor)] = tensor.grad
            elif (storage := storage_of(tensor.grad)) is not None:
                self._input_gradients[storage] = one

    def on_skipped(self) -> None:
        self.passes = [one for one in self.passes if not one.is_spent]

    def owner(self, tensor: Tensor) -> Tensor:
        return self._owners.get(id(tensor), tensor)

    def pass_for(self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Pass:
        """The pass that would start from these outputs."""
        outputs = [getattr(output, "trigger_wait", lambda output=output: output)() for output in outputs]
        weights = [copy_of(local(one)) * (weight_of(y) or 1) for y, one in zip(outputs, cotangents, strict=True)]
        value = float(weighted([local(output).detach() for output in outputs], weights))
        return self.pass_from(self.tape.node(weighted, outputs, weights), value, loss_scale=self.loss_scale)

    def pass_from(self, loss: Node, value: float, *, loss_scale: float) -> Pass:
        self._owners = sharded_owners()
        moved, reached = (self._ids(bits) for bits in (loss.live, loss.reach))
        return Pass(loss, value, frames.call_site(None).place, moved, reached, loss_scale=loss_scale)

    def received(self, optimizer: Optimizer) -> tuple[Received, str]:
        """What the optimiser has got for each parameter that it trains, and why that is unknown if it is."""
        used = {key for one in self.passes for key in one.reached}
        loose = self.loose_parameters(used)
        foreign = [one for other in self.optimizers for one in held_by(other) if id(one) not in used]
        copies = masters.copies(foreign, list(loose.values()), self._gradients)
        stand_ins, own = {id(copy.master) for copy in copies}, {id(one): one for one in held_by(optimizer)}
        received: Received = {key: (one, self.given(one, optimizer)) for key, one in own.items()}
        for copy in copies:
            if id(copy.master) in own:
                given = received[id(copy.master)][1]
                received[id(copy.parameter)] = copy.parameter, given and given.mapped(copy.part_of)
        received = {key: one for key, one in received.items() if key not in stand_ins and one[0].requires_grad}
        self._copied = {id(copy.parameter) for copy in copies}
        strangers = holding_gradients(one for key, (one, _) in received.items() if key not in used)[0]
        return received, UNKNOWN_MASTERS if strangers and loose.keys() - self._copied else ""

    def loose_parameters(self, among: set[int]) -> dict[int, Tensor]:
        """The trainable parameters with these ids that no optimiser holds."""
        held = {id(one) for optimizer in self.optimizers for one in held_by(optimizer)}
        tensors = (self.owner(source.tensor) for source in self.tape.sources.by_id.values())
        return {id(one): one for one in tensors if isinstance(one, torch.nn.Parameter) and id(one) in among - held}

    def step_account(self, optimizer: Optimizer, root: Any = None) -> Account:
        """The step's losses are those on which `backward` was called for it."""
        if self.refusal:
            return Account(refusal=self.refusal)
        self._note_cleared()
        unused = []
        if not self.passes and self._unused_loss is not None:
            with torch.enable_grad():
                unused = [self.pass_for([self._unused_loss], [torch.ones_like(self._unused_loss)])]
        known, self.passes = self.passes, self.passes or unused
        received, obstacle = self.received(optimizer)
        loose = self.loose_parameters({key for one in self.passes for key in one.moved})
        loose = {key: one for key, one in loose.items() if key not in self._copied}
        others = self.trained - received.keys()
        passes = passes_of(self.passes, id(optimizer), {*received, *loose}, others)
        loose = {key: one for key, one in loose.items() if any(key in one.moved for one in passes)}
        account = self.account(received, loose, passes, root)
        account.optimizer, account.obstacle, account.has_backward = (
            self.optimizers.get(optimizer),
            obstacle,
            bool(known),
        )
        self.passes = known
        self.serve(optimizer, passes)
        return account

    def serve(self, optimizer: Optimizer, passes: Sequence[Pass] = ()) -> None:
        """The optimiser has used these passes, and any other that moves its parameters."""
        own = set(map(id, held_by(optimizer))) | self._copied
        for one in (one for one in self.passes if one in passes or one.moved & own or len(self.optimizers) == 1):
            one.served.add(id(optimizer))

    def before_update(self, optimizer: Optimizer, *, forgets: bool) -> None:
        """With `forgets`, all that only this optimiser could need is freed."""
        own = set(map(id, held_by(optimizer))) | self._copied
        sources = {one for one in self.tape.sources.by_id.values() if id(self.owner(one.tensor)) in own}
        if forgets:
            holders = [(id(other), set(map(id, held_by(other)))) for other in self.optimizers]
            if self._copied:  # The masters do not show which optimiser a parameter belongs to.
                holders = [(key, held | self._copied) for key, held in holders]
            self.passes = [
                p for p in self.passes if any(held & p.moved and key not in p.served for key, held in holders)
            ]
            self.tape.forget(sum(source.bit for source in sources))
            self._gradients, self._input_gradients, self._unused_loss = {}, {}, None
        self.tape.sources.before_update(sources)
        self._writes = self.tape.sources.writes

    def account(self, received: Received, loose: dict[int, Tensor], passes: list[Pass], root: Any = None) -> Account:
        """`loose` are the parameters to judge that no optimiser holds."""
        tensors = {key: one for key, (one, _) in received.items()} | loose
        held = {id(one): one for optimizer in self.optimizers for one in held_by(optimizer) if not self._copied}
        census = Census((held | tensors).values(), self._owners, root)
        sources = {one: id(self.owner(one.tensor)) for one in self.tape.sources.by_id.values()}
        sources = {source: key for source, key in sources.items() if key in tensors}
        variables = {source: Variable(census.names[key], indices_of(source.tensor)) for source, key in sources.items()}
        account = Account(step=frames.call_site(None).place)
        for key, tensor in tensors.items():
            own = [source for source, owner in sources.items() if owner == key]
            given = received[key][1] if key in received else None
            account.parameters[census.names[key]] = self._parameter(tensor, given, own, passes, is_held=key in received)
        for one in passes:
            free = {source: variable for source, variable in variables.items() if sources[source] in one.reached}
            account.losses.append(self.loss_of(one, free))
        for rule in self.rules.used:
            inputs = (frozenset(v.name for source, v in variables.items() if source.bit & bits) for bits in rule.inputs)
            module = census.modules.get(rule.module, "")
            account.rules.append(CustomRule(*rule[:3], module, tuple(inputs), rule.is_cut))
        self.variables = variables
        return account

    @staticmethod
    def loss_of(one: Pass, variables: dict[Source, Variable]) -> Loss:
        return Loss(Program.of(one.loss, variables, rank()), one.value, one.place, weighting(one.loss), one.loss_scale)

    def _parameter(
        self, tensor: Tensor, given: Given | None, sources: list[Source], passes: list[Pass], *, is_held: bool
    ) -> Parameter:
        key, indices, bits = id(tensor), indices_of(tensor), sum(source.bit for source in sources)
        hooks = [frames.definition(hook) for hook in (tensor._backward_hooks or {}).values()]
        parameter = Parameter(
            shape=tuple(tensor.shape),
            value=Part(local(tensor).detach(), indices),
            is_held=is_held,
            hook=next(filter(None, hooks), None),
            first_use=next((source.place for source in sources if source.place), None),
            has_leftover=bool(passes) and key in passes[0].earlier,
            cleared=next((one.place for one in passes if key in one.cleared and key not in self._copied), None),
            escape=next((site for site, sources in self.tape.escapes.items() if sources & bits), None),
        )
        if given:
            parameter.unclipped = given.gradient._replace(values=given.unclipped)
            parameter.given = given.gradient if world_size() > 1 else None
            parameter.clip, parameter.change = given.clip, given.change
        return parameter

    def _ids(self, bits: int) -> set[int]:
        return {id(self.owner(source.tensor)) for source in self.tape.sources.among(bits)}

    def _note_cleared(self) -> set[int]:
        """Returns the tensors that have a gradient."""
        holding = holding_gradients(self.owner(source.tensor) for source in self.tape.sources.by_id.values())[0]
        for one in self.passes:
            one.cleared |= one.filled - holding
            one.is_spent |= self.tape.sources.writes > self._writes  # It has moved the weights by hand, as SAM does.
        self._writes = self.tape.sources.writes
        return holding

    def _require_memory(self) -> None:
        self._checked_entries = self.tape.entries
        tensors = {id(one): one for optimizer in self.optimizers for one in held_by(optimizer) if one.requires_grad}
        slots = [Slot("", tuple(one.shape), str(one.dtype).removeprefix("torch.")) for one in tensors.values()]
        if words := footprint.shortage(footprint.bytes_needed(slots) + BYTES_PER_ENTRY * self.tape.entries):
            self.refusal = TOO_LARGE.format(words.removesuffix(f". {footprint.ADVICE}"))
            self.reset()
