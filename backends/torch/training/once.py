"""`check_step` for a step that is run once and recorded. The truth is the derivative of the loss that it returns."""

import math
import traceback
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradconform.backends.torch.eager import Torch
from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.account import Account
from gradconform.backends.torch.training.judging import judge
from gradconform.backends.torch.training.passes import Pass
from gradconform.backends.torch.training.ranks import OneRank
from gradconform.backends.torch.training.recorder import Received, Recorder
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
            recorder.finish(is_step=name == "step")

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
    outcome = merged([first, *recorder.later] if first else [first], recorder.evaluations)
    assert isinstance(outcome, Result)
    return outcome


class _Once(Recorder):
    def __init__(self, state: TrainingState, model: torch.nn.Module, decide: Any) -> None:
        super().__init__()
        self.later: list[Result | UsageError] = []  # for a closure's later calls, whose losses are not returned
        self.evaluations = 1
        self._state, self._model, self._decide, self._obstacle = state, model, decide, ""
        self._received: Received | None = None  # until an optimiser has stepped
        self._held: set[int] = set()

    def start(self) -> None:
        self.is_wanted, self.passes = True, []
        self.tape.notice(self._trained)  # The mode that keeps the ranks in step hides operations on a `DTensor`.
        self.sync()

    def on_gradients(self, optimizer: Optimizer, evaluation: int) -> None:
        self._state.require_known(optimizer)
        self.evaluations = max(self.evaluations, evaluation + 1)
        with self.paused(), unobserved():
            if not evaluation:
                received, obstacle = self.received(optimizer)
                own = {key: (one, given.mapped(Tensor.clone)) for key, (one, given) in received.items() if given}
                self._received, self._obstacle = own | (self._received or {}), self._obstacle or obstacle
                self._held |= received.keys()
            elif evaluation < MOST_EVALUATIONS and all(self.later):
                self.later.append(self._decide(self.step_account(optimizer, self._model)))
            self.serve(optimizer)
            self.before_update(optimizer, forgets=False)

    def on_skipped(self) -> None:
        self._obstacle = OVERFLOW

    def returned(self, loss: Tensor | float) -> Pass | None:
        """A float must be one that `item()` has given, or the sum or the mean of all of those."""
        with self.paused(), unobserved(), torch.enable_grad():
            if isinstance(loss, Tensor):
                return replace(self.pass_for([loss], [torch.ones(())]), loss_scale=1.0)
            reads = self.tape.numbers()
            choices = [([one], 1.0) for one in reads] + [(reads, 1.0), (reads, 1 / max(len(reads), 1))]
            for chosen, weight in choices:
                if math.isclose(weight * sum(one.value for one in chosen), loss, rel_tol=FLOOR_FLOAT32) and chosen:
                    return self.pass_from(self.tape.weighted_numbers(chosen, weight), loss, loss_scale=1.0)
        return None

    def finish(self, *, is_step: bool) -> None:
        """Without an optimiser, the gradients on trial are those that the step has left."""
        with self.paused(), unobserved():
            if is_step and self._received is None:
                left = {
                    id(one): (one, given.mapped(Tensor.clone)) for one in self._trained if (given := self.given(one))
                }
                if not left:
                    raise UsageError(NO_GRADIENT.format("step"))
                self._received, self._held = dict(left), set(map(id, self._trained))

    def final_account(self, loss: Pass | None, twin: Pass | None) -> Account:
        if self.refusal or loss is None:
            return Account(refusal=self.refusal)
        received = {id(one): (self._received or {}).get(id(one), (one, None)) for one in self._trained}
        loose = {key: received.pop(key)[0] for key in received.keys() - self._held}
        account = self.account(received, loose, [loss], self._model)
        account.twin = [self.loss_of(twin, self.variables)] if twin else []
        account.holds_detaches, account.obstacle, account.step = False, self._obstacle, None
        return account

    @property
    def _trained(self) -> list[Tensor]:
        return [tensor for tensor in self._state.tensors.values() if tensor.requires_grad]
