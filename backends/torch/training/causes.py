"""Putting a wrong gradient into a trainer's words: where it first goes wrong, the likely cause, and the cure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradconform.backends.torch.recording.nodes import Site
from gradconform.backends.torch.training.account import Account, CustomRule
from gradconform.backends.torch.training.measures import Measure
from gradconform.backends.torch.training.shards import Disagreement
from gradconform.core.binding import frames
from gradconform.core.contract.results import Finding, Kind, listed
from gradconform.core.numerics.limits import COARSEST_RESOLUTION
from gradconform.core.protocols.locator import Place

MEANT = "If it is meant, list the step as a known failure with --expect."


class Cause(NamedTuple):
    words: str
    cure: str
    place: Place | None
    kind: Kind | None = None
    module: str | None = None  # if it is not the parameter's own
    operation: str | None = None


@dataclass(frozen=True)
class Causes:
    accounts: Sequence[Account]
    measures: Mapping[str, Measure]  # from the last layer to the first
    stops: Mapping[Site, list[str]]  # the detaches that are held fixed, with the parameters behind each
    limit: float  # the error beyond which rounding is no explanation

    def finding(self, name: str) -> Finding:
        measure, cause = self.measures[name], next(self._causes(name))
        kind: Kind = (
            "zeroed-gradient" if measure.is_zero else "wrong-gradient" if measure.is_finite else "nonfinite-gradient"
        )
        module = name.rpartition(".")[0] if cause.module is None else cause.module
        start = f"\nThe gradient first goes wrong at the module {module}." * bool(module and not self._is_everywhere)
        others = [other for other in self._wrong if other != name]
        return Finding(
            kind=cause.kind or kind,
            message=f"{_symptom(measure)}{start}\n{cause.words}" + f"\nAlso wrong: {listed(others)}." * bool(others),
            argument=name,
            index=measure.entry,
            observed=measure.observed,
            expected=measure.expected,
            observed_by="given to the optimiser",
            expected_by="forward pass in float64",
            **_line(cause.place),
            operation=cause.operation,
            advice=cause.cure,
        )

    @property
    def _wrong(self) -> list[str]:
        return [name for name, measure in self.measures.items() if not measure.error <= self.limit]

    @property
    def _is_everywhere(self) -> bool:
        moving = {name for name, measure in self.measures.items() if measure.has_slope}
        return (
            len(self._wrong) > 1
            and moving <= set(self._wrong)
            and len(self.measures) == len(self.accounts[0].parameters)
        )

    def _causes(self, name: str) -> Iterator[Cause]:
        """The likeliest first."""
        account = next(account for account in self.accounts if name in account.parameters)
        parameter, measure, loss = account.parameters[name], self.measures[name], account.losses[0]
        if not parameter.is_held:
            cure = "Give it to the optimiser, after any sharding or copying, or freeze it with requires_grad_(False)."
            yield Cause(
                "No optimiser holds this parameter, so it is never trained.", cure, account.optimizer or account.step
            )
        if not account.has_backward:
            yield Cause(
                "The optimiser stepped before any backward pass.", "Call backward() before step().", account.step
            )
        if parameter.has_leftover and parameter.unclipped and not parameter.cleared:
            words = "A gradient from an earlier step was still there when this step's backward pass began."
            yield Cause(
                words, "Call zero_grad() before the first backward pass of each step.", loss.place, "cache-leak"
            )
        if parameter.cleared:
            words = "The gradient of this backward pass was cleared before the optimiser had used it."
            cure = "Clear gradients only between one step and the next one's first backward pass."
            yield Cause(words, cure, parameter.cleared)
        for stop in (stop for stop, names in self.stops.items() if name in names and measure.is_zero):
            cure = "Remove that, or if the parameter is not meant to train, freeze it with requires_grad_(False)."
            yield Cause(f"The loss depends on it only through {stop.what}.", cure, stop.place, operation=stop.what)
        rules = [rule for rule in account.rules if self._explains(rule, name)]
        for rule in (rule for rule in rules if rule.is_cut):
            words = "A reentrant checkpoint passes no gradient to its layers when none of its inputs requires one."
            cure = "Pass use_reentrant=False. With transformers, enable_input_require_grads() also works."
            yield Cause(words, cure, rule.place, operation=rule.name)
        yield from () if measure.is_zero else self._common_factor(account, name)
        for rule in rules:
            at = f", whose rule is at {frames.label(rule.definition)}" if rule.definition else ""
            words = f"It passes through the custom backward pass of {rule.name}, and nothing after that is wrong."
            cure = f"Correct that rule: gradconform.check() on {rule.name}.apply names the entry. {MEANT}"
            yield Cause(words, cure, rule.place, module=rule.module or None, operation=rule.name + at)
        if parameter.hook:
            yield Cause("A hook changes this parameter's gradient.", f"Correct the hook. {MEANT}", parameter.hook)
        if change := parameter.change:
            words = "It was changed between the backward pass and the step, in a way that is not clipping."
            yield Cause(words, f"Correct that line. {MEANT}", change.place, operation=change.what)
        if parameter.unclipped is None and len(self.accounts) > 1:
            words = "Its .grad is None. Under FSDP2 that is so until a backward pass has run with synchronisation on."
            yield Cause(words, "Turn synchronisation on for the last batch of each step.", loss.place)
        cure = "Look for a hook, a write through .data, a collective or compiled code between this layer and the loss."
        yield Cause("The backward pass does not follow the forward pass.", cure, parameter.first_use or loss.place)

    def _explains(self, rule: CustomRule, name: str) -> bool:
        """Whether all that is behind one of the rule's inputs is wrong, as far as it has a gradient."""
        right = {other for other, one in self.measures.items() if one.has_slope} - set(self._wrong)
        return any(name in names and not names & right for names in rule.inputs)

    def _common_factor(self, account: Account, name: str) -> Iterator[Cause]:
        factor, change = self.measures[name].factor, account.parameters[name].change
        wrong, room = [self.measures[one] for one in self._wrong], COARSEST_RESOLUTION * abs(factor - 1)
        wrong = [one for one in wrong if one.has_slope]
        if not (factor and self._is_everywhere and all(abs(one.factor - factor) + one.across < room for one in wrong)):
            return
        loss, ranks = account.losses[0], len(self.accounts)
        if loss.loss_scale != 1 and abs(factor / loss.loss_scale - 1) < COARSEST_RESOLUTION:
            words = "Every gradient still has the GradScaler's loss scale."
            yield Cause(words, "Step with scaler.step(optimizer), and then call scaler.update().", account.step)
        if ranks > 1 and abs(factor / ranks - 1) < self.limit:
            words = "Every gradient is summed over the ranks, and not averaged."
            yield Cause(words, "Divide by the number of ranks.", change.place if change else loss.place)
        if change or not any(self._explains(rule, name) for rule in account.rules):
            cure = "Look for a division by the number of batches or ranks that is made twice or not at all."
            words = "Every gradient is off by that same factor, and no clipping accounts for it."
            yield Cause(words, cure, change.place if change else loss.place, operation=change and change.what)


def ranks_differ(name: str, found: Disagreement, place: Place | None = None, others: Sequence[str] = ()) -> Finding:
    return Finding(
        kind="wrong-gradient",
        message="The ranks are left with different gradients, so their copies of the model will drift apart."
        + f"\nAlso different: {listed(list(others))}." * bool(others),
        argument=name,
        index=found.entry,
        observed=found.high,
        expected=found.low,
        observed_by="on one rank",
        expected_by="on another",
        **_line(place),
        advice="Look for a last backward pass under no_sync(), a call of model.module in place of the model, "
        "or a replicated weight whose gradient needs an all-reduce.",
    )


def _line(place: Place | None) -> dict[str, Any]:
    return {"location": frames.label(place), "code": frames.text(place) or None} if place else {}


def _symptom(measure: Measure) -> str:
    if measure.is_zero:
        return "The loss moves with this parameter, but the optimiser gets no gradient for it."
    if not measure.is_finite:
        return "The optimiser gets a gradient that is not finite, where the true one is."
    if measure.across < COARSEST_RESOLUTION * abs(measure.factor - 1):
        return f"The optimiser gets {measure.factor:.4g} times this parameter's gradient."
    return f"The gradient that the optimiser gets is off by {100 * measure.error:.3g}%."
