"""`check_step` for a step that is run once and recorded. The truth is the derivative of the loss that it returns."""

import math
import traceback
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradconform.backends.torch.eager import Torch
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.account import Account
from gradconform.backends.torch.training.accounting import Accountant
from gradconform.backends.torch.training.following import Given
from gradconform.backends.torch.training.judging import judge
from gradconform.backends.torch.training.passes import Pass
from gradconform.backends.torch.training.ranks import OneRank
from gradconform.backends.torch.training.recorder import Recorder
from gradconform.backends.torch.training.state import NO_GRADIENT, OVERFLOW, Calls, TrainingState
from gradconform.backends.torch.training.team import decided
from gradconform.backends.torch.training.watcher import MOST_EVALUATIONS, merged
from gradconform.core.attempt import Diagnose
from gradconform.core.binding.door import guarded
from gradconform.core.binding.state import preserved, seed_generators
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Result
from gradconform.core.numerics.limits import FLOOR_FLOAT32

UNTRACED = "The float that the step returns could not be traced to its losses. Return the loss as a tensor."


def check_once(
    calls: Calls, state: TrainingState, ranks: OneRank, options: Options, seed: int, diagnose: Diagnose
) -> Result:
    backend, decide = Torch(), partial(decided, ranks.group, judge=partial(judge, seed=seed, diagnose=diagnose))
    recorder, losses = _Once(state, calls.model, decide), dict[str, Pass | None]()

    def record(name: str) -> None:
        seed_generators(backend, seed)
        with ranks.in_step(syncs=True), state.at(state.values), recorder.installed(state.optimizers):
            recorder.start()
            losses[name] = recorder.returned(calls.make(name))
            if name == "step":
                recorder.finish()

    try:
        with preserved(backend):
            for name in calls.names:
                guarded(record, name)
    except Refusal as refusal:
        stack = "".join(traceback.format_exception(getattr(refusal, "error", refusal)))
        return Result(status="error", reason=summarise(refusal), traceback=stack, backend=backend.name, seed=seed)
    state.restore()
    with unobserved():
        account = recorder.final_account(losses.get("surrogate", losses["step"]), losses.get("twin"))
        account.obstacle = account.obstacle or UNTRACED * (None in losses.values())
        first = decided(ranks.group, account, partial(judge, seed=seed, diagnose=diagnose, options=options))
    return merged([first, *recorder.later] if first else [first], recorder.evaluations)


class _Once(Recorder):
    def __init__(self, state: TrainingState, model: torch.nn.Module, decide: Callable[[Account], Result]) -> None:
        super().__init__()
        self.later: list[Result] = []  # for a closure's later calls, whose losses are not returned
        self.evaluations = 1
        self._state, self._model, self._decide, self._obstacle = state, model, decide, ""
        self._parameters = {id(one): one for one in state.tensors.values() if one.requires_grad}
        self._received: dict[int, Given | None] | None = None  # until an optimiser has stepped

    def start(self) -> None:
        self.is_wanted, self.ledger.passes = True, []
        # The mode that keeps the ranks in step hides the operations on a `DTensor` itself.
        self.tape.notice(list(self._parameters.values()))
        self.sync()

    def on_gradients(self, optimizer: Optimizer, evaluation: int) -> None:
        self._state.require_known(optimizer)
        self.evaluations = max(self.evaluations, evaluation + 1)
        with self.paused(), unobserved():
            if not evaluation:
                receipt = self.receipt(optimizer, self.ledger.passes)
                self._keep(receipt.gradients)
                self._obstacle = self._obstacle or receipt.obstacle
            elif evaluation < MOST_EVALUATIONS and all(self.later):
                self.later.append(self._decide(self.step_account(optimizer, self._model)))
            self.before_update(optimizer, forgets=False)

    def on_skipped(self, optimizer: Optimizer) -> None:
        self._obstacle = OVERFLOW

    def returned(self, loss: Tensor | float) -> Pass | None:
        """A float must be one that `item()` has given, or the sum or the mean of all of those."""
        with self.paused(), unobserved():
            if isinstance(loss, Tensor):
                return self.ledger.pass_for([loss], [torch.ones(())])
            reads = self.tape.numbers()
            choices = [([one], 1.0) for one in reads] + [(reads, 1.0), (reads, 1 / max(len(reads), 1))]
            for chosen, weight in choices:
                if chosen and math.isclose(weight * sum(one.value for one in chosen), loss, rel_tol=FLOOR_FLOAT32):
                    return self.ledger.pass_from(self.tape.weighted_numbers(chosen, weight), loss)
        return None

    def finish(self) -> None:
        """Without an optimiser, the gradients on trial are those that the step has left."""
        if self._received is None:
            with self.paused(), unobserved():
                self._keep(left := {key: self.given(one) for key, one in self._parameters.items()})
            if not any(left.values()):
                raise UsageError(NO_GRADIENT.format("step"))

    def final_account(self, loss: Pass | None, twin: Pass | None) -> Account:
        if self.refusal or loss is None:
            return Account(refusal=self.refusal)
        accountant = Accountant(self.ledger, self._parameters, (), self._model)
        account = accountant.account(self._received or {}, [loss], self.rules.used, self.copied)
        account.twin = [accountant.loss(twin)] if twin else []
        account.holds_detaches, account.obstacle = False, self._obstacle
        return account

    def _keep(self, gradients: dict[int, Given | None]) -> None:
        """The first that each parameter gets counts, and it may be cleared afterwards."""
        kept = self._received = self._received or {}
        kept |= {key: given and given.mapped(Tensor.clone) for key, given in gradients.items() if not kept.get(key)}
