"""Judging one recorded step with the engine, from every rank's account of it."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradconform.backends.torch import devices
from gradconform.backends.torch.eager import Torch
from gradconform.backends.torch.recording.nodes import Site
from gradconform.backends.torch.recording.program import NoFloat64
from gradconform.backends.torch.training.account import Account
from gradconform.backends.torch.training.causes import Causes, ranks_differ
from gradconform.backends.torch.training.losses import Losses
from gradconform.backends.torch.training.measures import loss_scale, measured, rounded_to
from gradconform.backends.torch.training.remarks import remarks
from gradconform.backends.torch.training.replayed import ReplayBackend, Replayed
from gradconform.backends.torch.training.shards import Part, disagreement, whole_of
from gradconform.backends.torch.vectors import copy_like
from gradconform.backends.torch.widening import widen
from gradconform.core.attempt import Diagnose
from gradconform.core.binding.door import CallCounter, answer, guarded
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, UsageError, summarise
from gradconform.core.contract.evidence import REVERSE, Blocking, Claim, Evidence, Refuted, amended, verdict
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Finding, Result
from gradconform.core.engine import settle
from gradconform.core.numerics.limits import FLOAT32, FLOAT64, FLOOR_FLOAT32, FLOOR_FLOAT64, Tolerance
from gradconform.core.protocols.slots import EPSILON

STEP = Claim("the step")
APPLICABLE = ("reverse", "float64 reference", "value")  # The engine's other probes vary a call, and this one is over.
NO_LOSS = "The optimiser stepped with no loss: no backward pass, and no forward pass that could have had one."
DIFFERENT_MODELS = "The ranks train different parameters, as in pipeline parallelism, which cannot be replayed."
NOT_REPRODUCED = (
    "The replay gives a loss of {:.8g}, where the script had {:.8g}. Something that no operator shows, such as a NumPy "
    "call or a C extension, has written to a tensor."
)
GAP = (
    "The replay cannot follow {}. Check that part by itself, against a plain version: "
    "gradconform.check(fn, *args, twin=plain)."
)
ESCAPED = (
    "A parameter gets no gradient, and may move the loss through {}, which the replay cannot follow. If that part is "
    "meant to have a gradient, give it a backward rule and check it with gradconform.check(fn, *args, twin=plain)."
)


def judge(accounts: Sequence[Account], seed: int, diagnose: Diagnose, options: Options | None = None) -> Result:
    """Raises UsageError if the step is too large."""
    if refusal := next((account.refusal for account in accounts if account.refusal), ""):
        raise UsageError(refusal)
    start, backend = time.perf_counter(), Torch()
    with ExitStack() as stack:
        stack.enter_context(backend.session())
        stack.enter_context(torch._C._DisableAutocast())
        try:
            result = _Step(accounts, seed, diagnose, options or Options()).result()
        except Refusal as refusal:
            result = verdict([], [Blocking(STEP, str(refusal))])
    seconds = time.perf_counter() - start
    return replace(result, backend=backend.name, version=backend.version, seed=seed, seconds=seconds)


class _Step:
    def __init__(self, accounts: Sequence[Account], seed: int, diagnose: Diagnose, options: Options) -> None:
        self._accounts, self._seed, self._diagnose, self._options = accounts, seed, diagnose, options
        self._parameters = {name: one for account in reversed(accounts) for name, one in account.parameters.items()}
        if obstacle := next((account.obstacle for account in accounts if account.obstacle), ""):
            raise Refusal(obstacle)
        if not all(account.losses for account in accounts):
            raise Refusal(NO_LOSS)
        held = {frozenset(name for name, one in account.parameters.items() if one.is_held) for account in accounts}
        if len(held) > 1:
            raise Refusal(DIFFERENT_MODELS)
        self._shapes = {name: one.shape for name, one in self._parameters.items()}
        self._all = Losses.of([account.losses for account in accounts], self._shapes, {})
        self._scale = accounts[0].losses[-1].loss_scale

    def result(self) -> Result:
        parameters, holds = self._parameters, self._accounts[0].holds_detaches
        twins = [account.twin for account in self._accounts]
        order = list(dict.fromkeys([*self._all.order, *parameters]))
        origin = self._all.origin
        origin |= {name: self._whole(name, "value", "amax") for name in order if name not in origin}
        twin = Losses.of(twins, self._shapes, origin) if all(twins) else None
        losses = self._all.each(lambda program: program.holding_detaches()) if holds else self._all
        received = {name: self._whole(name, "unclipped") for name in reversed(order) if math.prod(self._shapes[name])}
        moving = {*losses.order, *losses.gaps(holds_detaches=holds), *(twin.order if twin else ())}
        idle = [name for name, gradient in received.items() if name not in moving and not gradient.any()]
        # A parameter that gets no gradient at all is judged through the detaches that keep it from getting one.
        reached = {*self._all.order, *self._all.gaps(holds_detaches=False)}
        cut = {name: received.pop(name) for name in idle if name in reached}
        unused = [name for name in idle if received.pop(name, None) is not None]
        results = []
        if cut:
            freed = self._all.each(lambda program: program.holding_detaches(but_of=cut))
            results.append(self._judged(freed, cut, losses.stops(), None, holds_detaches=False))
        if received and not any(one.findings for one in results):
            results.append(self._judged(losses, received, losses.stops(), twin, holds_detaches=holds))
        if not results:
            raise Refusal("The loss depends on none of the parameters that the optimiser holds.")
        escapes = [(name, site) for name in unused if (site := parameters[name].escape)]
        doubts = [Blocking(Claim(REVERSE, name), ESCAPED.format(site)) for name, site in escapes]
        result = amended(_joined(results), doubts)
        if apart := list(self._disagreements(order)):  # Any other finding is about the ranks' mean, and an echo.
            result = amended(replace(result, findings=(), resolution={}), apart)
        zeros = [name for name in order if name in result.resolution and not (received | cut)[name].any()]
        notes = remarks(self._accounts, losses.stops(), self._scale, zeros, unused[::-1], is_pass=bool(result))
        figures = {key: {name: own[name] for name in order if name in own} for key, own in _figures(result).items()}
        return replace(result, notes=tuple(notes), **figures)  # type: ignore[arg-type]

    def _judged(
        self,
        losses: Losses,
        received: dict[str, Tensor],
        stops: Mapping[Site, list[str]],
        twin: Losses | None,
        *,
        holds_detaches: bool,
    ) -> Result:
        """The result for these parameters, which are in the order in which a backward pass reaches them."""
        types: set[str] = set()
        while True:
            gaps = losses.gaps(holds_detaches=holds_detaches) | (twin.gaps(holds_detaches=False) if twin else {})
            doubts = [Blocking(Claim(REVERSE, name), GAP.format(gaps[name])) for name in received if name in gaps]
            if not (free := {name: gradient for name, gradient in received.items() if name not in gaps}):
                return verdict([], doubts[::-1])
            try:
                wide = guarded(losses.gradient, {name: _in_float64(losses.origin[name], types) for name in free}, types)
            except NoFloat64 as refusal:
                losses = guarded(losses.without, refusal.op)
                continue
            except Refusal:  # Some operator has no derivative, so differences judge the received gradient directly.
                wide = None
            break
        epsilon = max(map(EPSILON.__getitem__, types), default=FLOAT64)
        value = self._reproduced(losses, epsilon)
        self._scale = scale = loss_scale(self._accounts, free, wide and wide[1])
        replayed = Replayed(losses, free, scale, twin)
        replayed.types |= types | rounded_to(free.values())
        replayed.known, replayed.wide_gradient = {False: value, **({True: wide[0]} if wide else {})}, wide and wide[1]
        measures = measured(free, wide[1], scale) if wide and not twin else {}
        del wide
        causes = Causes(self._accounts, measures, stops, Tolerance.of(epsilon, 0.0).required_resolution)
        fields: dict[str, Any] = {"checks": ("value",) * bool(twin), "symmetric": (), "opens_wrappers": False}
        options = replace(self._options, twin=replayed.twin if twin else None, kwargs=None, **fields)
        case = Case(id="", build=lambda: (replayed.loss, ()), options=options, rebuilds=False)
        counter = CallCounter(budget=options.budget)
        diagnose = partial(_described, causes, self._diagnose)
        _, result = settle(case, ReplayBackend(replayed), self._seed, counter, diagnose)
        checked = tuple(name for name in result.checked if name in APPLICABLE)
        errors = {name: measure.error for name, measure in measures.items()}
        return amended(replace(result, checked=checked, not_checked={}, errors=errors), doubts[::-1])

    def _reproduced(self, losses: Losses, epsilon: float) -> float:
        """The value of the replay in the script's own types, which must be the script's to within rounding."""
        if isinstance(value := answer(guarded, losses.value, {}), Refusal):
            raise Refusal(f"The replay of the forward pass raised {summarise(value)}")
        own = [loss.value for account in self._accounts for loss in account.losses]
        recorded, size = (sum(one) / len(self._accounts) for one in (own, map(abs, own)))
        floor = max(FLOOR_FLOAT32 * epsilon / FLOAT32, FLOOR_FLOAT64)
        if not math.isfinite(recorded):
            raise Refusal(f"The loss is {recorded}, so it has no gradient to compare with.")
        if not abs(value - recorded) <= min(epsilon**0.5, floor) * max(size, self._scale):
            raise Refusal(NOT_REPRODUCED.format(value / self._scale, recorded / self._scale))
        return value

    def _parts(self, name: str, field: str) -> list[Part]:
        """A rank that has no gradient has zeros."""
        own = [account.parameters[name] for account in self._accounts if name in account.parameters]
        return [
            getattr(one, field) or Part(one.value.values.new_zeros(()).expand_as(one.value.values), one.value.indices)
            for one in own
        ]

    def _whole(self, name: str, field: str, how: str = "mean") -> Tensor:
        parts = self._parts(name, field)
        if any(part.indices is None and tuple(part.values.shape) != self._shapes[name] for part in parts):
            raise Refusal(f"The ranks hold {name} in different shapes, and nothing says how they make up a whole.")
        return whole_of(parts, self._shapes[name], how)

    def _disagreements(self, order: list[str]) -> Iterator[Evidence]:
        found = {name: disagreement(self._parts(name, "given"), self._shapes[name]) for name in reversed(order)}
        if names := [name for name, one in found.items() if one]:
            place = self._accounts[0].losses[-1].place if len(names) > 1 else self._parameters[names[0]].first_use
            yield Refuted(Claim("ranks agree"), ranks_differ(names[0], found[names[0]], place, names[1:]))  # type: ignore[arg-type]


def _described(causes: Causes, diagnose: Diagnose, trial: Trial, faults: list[Refuted]) -> list[Finding]:
    """A fault that the replay's own gradient shares is in an operator, and gets the usual diagnosis."""

    def words(fault: Refuted) -> Finding:
        measure = causes.measures.get(name := fault.finding.argument or "")
        is_the_scripts = measure and not measure.error <= Tolerance.of(FLOAT64, 0.0).floor
        return causes.finding(name) if is_the_scripts else diagnose(trial, [fault])[0]

    return list(map(words, faults))


def _in_float64(tensor: Tensor, types: set[str]) -> Tensor:
    kind = widen(tensor.dtype, types)
    return copy_like(tensor, kind, devices.holding(kind, tensor.device))


def _joined(results: list[Result]) -> Result:
    """For different parameters."""
    worst = max(results, key=lambda result: (result.status == "fail", result.status != "pass"))
    figures = {key: {name: x for one in results for name, x in _figures(one)[key].items()} for key in _figures(worst)}
    return replace(worst, calls=sum(one.calls for one in results), **figures)  # type: ignore[arg-type]


def _figures(result: Result) -> dict[str, Mapping[str, float]]:
    return {"resolution": result.resolution, "errors": result.errors}
