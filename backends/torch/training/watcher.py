"""Checking the chosen optimiser steps of running torch code."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch.optim import Optimizer

from gradconform.backends.torch.snapshots import unobserved
from gradconform.backends.torch.training.judging import STEP, judge
from gradconform.backends.torch.training.recorder import Recorder
from gradconform.backends.torch.training.team import Team, decided, rank
from gradconform.core.attempt import Diagnose
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import Blocking, verdict
from gradconform.core.contract.results import Result

# Of a closure in one step. The second shows what the first has left behind, and a line search may make hundreds.
MOST_EVALUATIONS = 4
NO_EVALUATION = "The optimiser was given a closure, and never called it."


class Listener(NamedTuple):
    announce: Callable[[int], None]  # a step that is about to be judged
    report: Callable[[int, Result | UsageError], None]  # its outcome, before any rank goes on
    go_on: Callable[[], None]  # after every step; it may raise


class Watcher(Recorder):
    def __init__(self, steps: Collection[int], seed: int, diagnose: Diagnose, listener: Listener) -> None:
        super().__init__()
        self.team, self.count = Team(), 0  # the steps that have ended
        self._steps, self._judge = steps, partial(judge, seed=seed, diagnose=diagnose)
        self._listener = listener
        self._results: list[Result] = []  # one for each evaluation of this step
        self._error: UsageError | None = None
        self._evaluations = 0
        self.is_wanted = self._is_near()

    def on_gradients(self, optimizer: Optimizer, evaluation: int) -> None:
        if not self.is_wanted:
            return
        self._evaluations = evaluation + 1
        is_open = evaluation < MOST_EVALUATIONS and all(self._results) and not self._error
        with self.paused(), unobserved():
            if self.count + 1 in self._steps and is_open:
                if not (evaluation or rank()):
                    self._listener.announce(self.count + 1)
                account = self.step_account(optimizer)
                try:
                    with self.team.meeting() as group:
                        self._results.append(decided(group, account, self._judge))
                except UsageError as error:
                    self._error = error
                del account
            self.before_update(optimizer, forgets=True)

    def on_stepped(self, optimizer: Optimizer) -> None:
        self.count += 1
        if self.count in self._steps:
            outcome, self._results = self._error or merged(self._results, self._evaluations), []
            with self.paused(), unobserved():
                self._listener.report(self.count, outcome)
                self.team.wait()
        is_wanted = self._is_near()
        if self.is_wanted and not is_wanted:
            self.reset()
        self.is_wanted = is_wanted
        self.sync()
        self._listener.go_on()

    def _is_near(self) -> bool:
        """With several optimisers, a step's forward pass may come before the steps of all the others."""
        ahead = max(len(self.optimizers), 1)
        return not self._error and any(self.count + distance + 1 in self._steps for distance in range(ahead))


def merged(results: list[Result], evaluations: int) -> Result:
    """The outcome of a step, from those of its closure's evaluations. Only the last can be other than a pass."""
    if not results:
        return verdict([], [Blocking(STEP, NO_EVALUATION)])
    if evaluations == 1:
        return results[0]
    last, calls = results[-1], f"The optimiser called its closure {evaluations} times"
    note = f"{calls}, and the first {len(results)} were checked." if last else f"{calls}. This is call {len(results)}."
    return replace(last, notes=(*last.notes, note))
