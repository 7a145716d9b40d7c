"""Writing the account of a step, from the live objects that took part in it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from gradconform.backends.torch.recording.layout import local
from gradconform.backends.torch.recording.nodes import Source
from gradconform.backends.torch.recording.program import Program, Variable
from gradconform.backends.torch.recording.rules import Rule
from gradconform.backends.torch.training.account import Account, CustomRule, Loss, Parameter
from gradconform.backends.torch.training.census import Census
from gradconform.backends.torch.training.following import Given
from gradconform.backends.torch.training.ledger import Ledger
from gradconform.backends.torch.training.passes import Pass, weighting
from gradconform.backends.torch.training.shards import Part, indices_of
from gradconform.backends.torch.training.team import rank, world_size
from gradconform.core.binding import frames


class Accountant:
    def __init__(self, ledger: Ledger, tensors: Mapping[int, Tensor], others: Iterable[Tensor], model: Any) -> None:
        """The tensors are named as parts of the model, if there is one, and apart from the `others`."""
        self._ledger, self._tensors = ledger, tensors
        self._census = Census(({id(one): one for one in others} | dict(tensors)).values(), ledger.owners, model)
        self._sources: dict[int, list[Source]] = {key: [] for key in tensors}
        for source in ledger.sources(tensors):
            self._sources[id(ledger.owner(source))].append(source)
        self._variables = {
            source: Variable(self._census.names[key], indices_of(source.tensor))
            for key, sources in self._sources.items()
            for source in sources
        }

    def account(
        self,
        received: Mapping[int, Given | None],
        passes: Sequence[Pass],
        rules: Iterable[Rule],
        copied: Collection[int],
    ) -> Account:
        """`received` has the tensors that an optimiser holds, and `copied` those that it holds through a master."""
        parameters = {}
        for key in self._tensors:
            parameter = parameters[self._census.names[key]] = self._parameter(key, received.get(key))
            parameter.is_held, parameter.has_leftover = key in received, bool(passes) and key in passes[0].earlier
            parameter.cleared = next((one.place for one in passes if key in one.cleared and key not in copied), None)
        return Account(parameters=parameters, losses=list(map(self.loss, passes)), rules=list(map(self._rule, rules)))

    def loss(self, one: Pass) -> Loss:
        sources = (source for key in one.reached.intersection(self._sources) for source in self._sources[key])
        program = Program.of(one.loss, {source: self._variables[source] for source in sources}, rank())
        return Loss(program, one.value, one.place, weighting(one.loss), one.loss_scale)

    def _parameter(self, key: int, given: Given | None) -> Parameter:
        tensor, sources = self._tensors[key], self._sources[key]
        bits, hooks = (
            sum(source.bit for source in sources),
            map(frames.definition, (tensor._backward_hooks or {}).values()),
        )
        parameter = Parameter(
            shape=tuple(tensor.shape),
            value=Part(local(tensor).detach(), indices_of(tensor)),
            hook=next(filter(None, hooks), None),
            first_use=next((source.place for source in sources if source.place), None),
            escape=next((site for site, escaped in self._ledger.tape.escapes.items() if escaped & bits), None),
        )
        if given:
            parameter.unclipped = given.gradient._replace(values=given.unclipped)
            parameter.given = given.gradient if world_size() > 1 else None
            parameter.clip, parameter.change = given.clip, given.change
        return parameter

    def _rule(self, rule: Rule) -> CustomRule:
        inputs = (
            frozenset(one.name for source, one in self._variables.items() if source.bit & bits) for bits in rule.inputs
        )
        module = self._census.modules.get(rule.module, "")
        return CustomRule(rule.name, rule.place, rule.definition, module, tuple(inputs), rule.is_cut)
