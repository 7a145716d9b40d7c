"""`check_step` on torch.

A step can be called again, so it is judged by running it at other parameters, which covers whatever it calls. That
cannot be done for shards, master copies or a closure's later calls. Such a step is recorded once, as under `watch`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from gradconform.backends.torch.training import masters
from gradconform.backends.torch.training.once import check_once
from gradconform.backends.torch.training.ranks import RANK_LEFT, BeforeCollectives, OneRank, Ranks, replicas_in
from gradconform.backends.torch.training.rerun import Rerun, RerunBackend
from gradconform.backends.torch.training.state import Calls, TrainingState
from gradconform.backends.torch.training.team import world_size
from gradconform.core.attempt import Diagnose
from gradconform.core.binding.door import answer, guarded
from gradconform.core.binding.state import preserved
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import Claim, Refuted, Unresolved, amended
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Result
from gradconform.core.protocols.backend import Backend

ONCE = "a step with master weights, LBFGS or shards is run only once"


class Step:
    def __init__(self, step: Callable[..., Any], model: torch.nn.Module, args: Sequence[Any], options: Options) -> None:
        self._calls, self._options, self._backend = Calls(step, model, args, options), options, RerunBackend()
        self._state = TrainingState(model, self._calls.roots, self._backend)

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, torch.nn.Module)

    def judge(self, seed: int, run: Callable[[Case, Backend], Result], diagnose: Diagnose) -> Result:
        """It leaves the model and its optimisers as they were. All ranks get one result."""
        result, ranks = None, OneRank()
        try:
            replicas = replicas_in(self._calls.model)
            is_sharded = not replicas and world_size() > 1 and self._is_sharded()
            ranks = Ranks(replicas) if replicas or is_sharded else ranks
            if is_sharded or self._has_other_gradients():
                result = check_once(self._calls, self._state, ranks, self._options, seed, diagnose)
                result = amended(result, [Unresolved(Claim("searched inputs"), ONCE)] * bool(self._options.examples))
            else:
                result = self._by_reruns(ranks, run)
        finally:
            self._state.restore()
            shared = ranks.finish(result)
        if shared is None:
            raise UsageError(RANK_LEFT)
        return shared

    def _by_reruns(self, ranks: OneRank, run: Callable[[Case, Backend], Result]) -> Result:
        rerun, options = Rerun(self._calls, self._state, ranks), self._options
        bound: dict[str, Any] = {
            "twin": options.twin and rerun.twin,
            "surrogate": options.surrogate and rerun.surrogate,
        }
        options = replace(options, kwargs=None, **bound)
        result = run(Case(id="", build=lambda: (rerun.step, ()), options=options, rebuilds=False), self._backend)
        result = replace(result, notes=(*result.notes, *rerun.notes))
        found = ranks.disagreement
        return amended(replace(result, resolution={}), [Refuted(Claim("ranks agree"), found)]) if found else result

    def _has_other_gradients(self) -> bool:
        """Whether an optimiser consumes any but the first that lands on the model's own parameters."""
        optimizers, own = self._state.optimizers, {id(one): one for one in self._calls.model.parameters()}
        held = {id(one): one for optimizer in optimizers for group in optimizer.param_groups for one in group["params"]}
        foreign, loose = ([one for key, one in a.items() if key not in b] for a, b in ((held, own), (own, held)))
        has_masters = bool(masters.copies(foreign, [one for one in loose if one.requires_grad], {}))
        return has_masters or any(isinstance(optimizer, torch.optim.LBFGS) for optimizer in optimizers)

    def _is_sharded(self) -> bool:
        """A plain model's step that talks to no other rank may be checked on this rank alone."""
        if any(hasattr(one, "placements") for one in self._calls.model.parameters()):
            return True
        sizes: list[int] = []
        with preserved(self._backend), self._state.at(self._state.values), BeforeCollectives(sizes.append):
            answer(guarded, self._calls.make, "step")
        return any(size > 1 for size in sizes)
