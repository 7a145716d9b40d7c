"""Recording a training loop on a tape, and giving an account of each optimiser step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from gradconform.backends.patching import passed_on
from gradconform.backends.torch.eager import Torch
from gradconform.backends.torch.recording import compiled
from gradconform.backends.torch.recording.operators import results_of
from gradconform.backends.torch.recording.rules import Rules
from gradconform.backends.torch.recording.tape import Tape
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training import masters
from gradconform.backends.torch.training.account import Account
from gradconform.backends.torch.training.accounting import Accountant
from gradconform.backends.torch.training.following import Follower, Given, held_by, is_tracing
from gradconform.backends.torch.training.ledger import Ledger
from gradconform.backends.torch.training.passes import Pass, holding_gradients, passes_of
from gradconform.core.binding import footprint, frames
from gradconform.core.protocols.slots import Slot

# A replay keeps about every other result for its backward pass, in float64.
BYTES_PER_ENTRY = torch.float64.itemsize / 2
TOO_LARGE = "the step {}. Watch a smaller model or batch: most faults in a loop show at any size"
UNKNOWN_MASTERS = (
    "The optimiser holds tensors that have gradients and that the loss does not use, and they are not plain copies of "
    "the model's parameters. So it is not known which gradient each parameter gets."
)


class Receipt(NamedTuple):
    """What an optimiser has got. Tensors are given by their ids."""

    tensors: dict[int, Tensor]  # the parameters that it trains, itself or through master copies
    gradients: dict[int, Given | None]
    loose: dict[int, Tensor]  # the parameters that a loss moves, and that no optimiser trains
    obstacle: str


class Recorder(Follower):
    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape(self.trained)
        self.rules = Rules(self.tape, lambda: self.recording_tape is not None)
        self.refusal = ""
        self.copied: set[int] = set()  # the parameters that have master copies
        self.reset()

    @property
    def recording_tape(self) -> Tape | None:
        is_seen = self.is_on and torch._C._len_torch_dispatch_stack() and not is_tracing()
        return self.tape if is_seen and not self.refusal else None

    @contextmanager
    def installed(self, optimizers: Sequence[Optimizer] | None = None) -> Iterator[None]:
        with self.rules.installed(), compiled.followed(self), super().installed(optimizers):
            yield

    def reset(self) -> None:
        """Free all that has been recorded."""
        self.tape.clear()
        self.rules.used.clear()
        self.ledger, self._checked_entries = Ledger(self.tape), 0
        self._unused_loss: Tensor | None = None  # the latest single number, for a step that no backward pass precedes

    def on_wrappers(self, tensors: list[Tensor]) -> None:
        if not self.refusal:
            self.tape.notice(tensors)

    def on_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        if self.refusal:
            return passed_on(func, *args, **kwargs)
        self.ledger.note_use(item for item in args if isinstance(item, Tensor))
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
        ledger = self.ledger
        with unobserved():
            one = ledger.pass_for(outputs, cotangents)
            only = set(map(id, inputs)) if inputs else one.reached
            one.moved, one.reached = one.moved & only, one.reached & only
            one.accumulates, one.loss_scale = accumulates, self.loss_scale
            ledger.begin(one)
        moved = ledger.tensors(one.moved)
        yield [tensor for key, tensor in moved.items() if key in self.trained or isinstance(tensor, torch.nn.Parameter)]
        with unobserved():
            ledger.end(one, self.trained)
        self._unused_loss, self.tape.entries = None, 0

    def on_skipped(self, optimizer: Optimizer) -> None:
        """Its passes count as used. A wrapper that no hook has seen stands for every optimiser."""
        with self.paused(), unobserved():
            for one in [optimizer] if optimizer in self.optimizers else list(self.optimizers):
                self.before_update(one, forgets=True)

    def receipt(self, optimizer: Optimizer, passes: Sequence[Pass]) -> Receipt:
        used, moved = {key for one in passes for key in one.reached}, {key for one in passes for key in one.moved}
        held, own = self._held(), {id(one): one for one in held_by(optimizer)}
        loose = self.ledger.tensors(moved - held.keys())
        loose = {key: one for key, one in loose.items() if isinstance(one, torch.nn.Parameter)}
        foreign = [one for key, one in held.items() if key not in used]
        copies = masters.copies(foreign, list(loose.values()), self.ledger.gradients)
        self.copied, stand_ins = {id(copy.parameter) for copy in copies}, {id(copy.master) for copy in copies}
        given = {key: self.given(one, optimizer) for key, one in own.items()}
        tensors = {key: one for key, one in own.items() if key not in stand_ins and one.requires_grad}
        has_strangers = holding_gradients(one for key, one in tensors.items() if key not in used)[0]
        gradients = {key: given[key] for key in tensors}
        for copy in (copy for copy in copies if id(copy.master) in own):
            whole, tensors[id(copy.parameter)] = given[id(copy.master)], copy.parameter
            gradients[id(copy.parameter)] = whole and whole.mapped(copy.part_of)
        loose = {key: one for key, one in loose.items() if key not in self.copied}
        return Receipt(tensors, gradients, loose, UNKNOWN_MASTERS if has_strangers and loose else "")

    def step_account(self, optimizer: Optimizer, model: Any = None) -> Account:
        """The step's losses are those on which `backward` was called for it."""
        if self.refusal:
            return Account(refusal=self.refusal)
        self.ledger.note_cleared()
        known, unused = self.ledger.passes, self._unused_loss
        passes = known if known or unused is None else [self.ledger.pass_for([unused], [torch.ones_like(unused)])]
        tensors, gradients, loose, obstacle = self.receipt(optimizer, passes)
        passes = passes_of(passes, id(optimizer), {*tensors, *loose}, self.trained.keys() - tensors.keys())
        tensors |= {key: tensor for key, tensor in loose.items() if any(key in one.moved for one in passes)}
        accountant = Accountant(self.ledger, tensors, () if self.copied else self._held().values(), model)
        account = accountant.account(gradients, passes, self.rules.used, self.copied)
        account.step, account.optimizer = frames.call_site(None).place, self.optimizers.get(optimizer)
        account.obstacle, account.has_backward = obstacle, bool(known)
        for one in passes:
            one.served.add(id(optimizer))
        return account

    def before_update(self, optimizer: Optimizer, *, forgets: bool) -> None:
        """With `forgets`, all that only this optimiser could need is freed."""
        # Master copies do not show which optimiser a parameter belongs to.
        holders = {id(one): set(map(id, held_by(one))) | self.copied for one in self.optimizers}
        for one in (one for one in self.ledger.passes if one.moved & holders[id(optimizer)]):
            one.served.add(id(optimizer))
        self.ledger.before_update(holders[id(optimizer)], holders if forgets else None)
        self._unused_loss = None

    def _held(self) -> dict[int, Tensor]:
        return {id(one): one for optimizer in self.optimizers for one in held_by(optimizer)}

    def _require_memory(self) -> None:
        self._checked_entries, tensors = self.tape.entries, (one for one in self._held().values() if one.requires_grad)
        slots = [Slot("", tuple(one.shape), Torch().dtype(one)) for one in tensors if not is_lazy(one)]
        if words := footprint.shortage(footprint.bytes_needed(slots) + BYTES_PER_ENTRY * self.tape.entries):
            self.refusal = TOO_LARGE.format(words.removesuffix(f". {footprint.ADVICE}"))
            self.reset()
