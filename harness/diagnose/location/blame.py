"""From the calls of one run to the statement that is shown to cause a symptom."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

from gradconform.core.contract.errors import Refusal
from gradconform.diagnose.location.suspects import Charge, Suspect, charge
from gradconform.diagnose.location.symptom import RESIDUE, Response, Symptom
from gradconform.diagnose.location.tape import Call, Hold, Statement, Tape

FAULTS = (Charge.STOP, Charge.NONFINITE, Charge.WRONG)  # the charges that a call's own check has shown
Batch = list[tuple[Statement, Call]]


class Search:
    """A suspect is guilty if the backend and the differences agree once its inputs are held."""

    def __init__(self, tape: Tape, symptom: Symptom) -> None:
        self._tape, self._symptom = tape, symptom
        self._calls: dict[Statement, list[Call]] = defaultdict(list)
        for call in tape.record(symptom.base.point, symptom.direction):
            # 0 * inf needs no moving input.
            if call.moves or symptom.look is None:
                self._calls[call.key[0]].append(call)
        self._suspects: dict[Statement, Suspect] = {}
        self._holds: dict[Statement, list[Hold]] = {}
        self._responses: dict[frozenset[tuple[Statement, Charge]], Response | None] = {}

    def culprit(self) -> Call | None:
        self._examine([(statement, calls[0]) for statement, calls in self._calls.items() if calls[0].operation.stop])
        if guilty := self._guilty_alone(Charge.STOP):
            return self._calls[guilty][0]
        for batch in self._batches():
            self._examine(batch)
            if guilty := self._guilty_alone(*FAULTS, Charge.WRITE) or self._first_of_several():
                return self._calls[guilty][0]
        guilty = self._guilty_kink()
        return self._calls[guilty][0] if guilty else None

    def _batches(self) -> Iterator[Batch]:
        """The first call of each statement, then twice as many each time: a loop's fault seldom waits for the end."""
        start, longest = 0, max(map(len, self._calls.values()), default=0)
        while start < longest:
            stop = 2 * start + 1
            yield [(statement, call) for statement, calls in self._calls.items() for call in calls[start:stop]]
            start = stop

    def _examine(self, batch: Batch) -> None:
        for statement, call in batch:
            self._tape.budget.check()
            known = self._suspects.get(statement)
            if known and known.charge < Charge.WRITE:
                continue
            found = charge(call, self._symptom)
            if found is not None and (known is None or found < known.charge):
                self._suspects[statement] = Suspect(found, self._calls[statement])
                self._holds.pop(statement, None)
                if found is Charge.STOP and self._cures([statement]):
                    return  # nothing later could displace it, and a solver is dear to check

    def _charged(self, *charges: Charge) -> list[Statement]:
        """In the order in which they first run."""
        return [s for s in self._calls if s in self._suspects and self._suspects[s].charge in charges]

    def _guilty_alone(self, *charges: Charge) -> Statement | None:
        for statement in sorted(self._charged(*charges), key=lambda statement: self._suspects[statement].charge):
            if self._cures([statement]):
                return statement
        return None

    def _first_of_several(self) -> Statement | None:
        """The first of some faults that only together account for the symptom."""
        possible = self._charged(*FAULTS)
        responses = {s: response for s in possible if (response := self._response([s]))}
        needed = list(responses)
        if len(needed) < 2 or not self._cures(needed):
            return None
        cancelling = [
            {a, b}
            for a, b in combinations(needed, 2)
            if abs(responses[a].relief + responses[b].relief) < RESIDUE * abs(responses[a].relief)
        ]
        for spared in [*cancelling, *({statement} for statement in reversed(responses))]:
            rest = [statement for statement in needed if statement not in spared]
            if rest and rest != needed and self._cures(rest):
                needed = rest
        return needed[0]

    def _guilty_kink(self) -> Statement | None:
        """Kinks that should cancel, or a branch for a special value. With several such lines there is no telling."""
        kinks = self._charged(Charge.KINK)
        return kinks[0] if len({statement.place for statement in kinks}) == 1 and self._cures(kinks) else None

    def _cures(self, statements: list[Statement]) -> bool:
        response = self._response(statements)
        return response is not None and response.cured

    def _response(self, statements: list[Statement]) -> Response | None:
        key = frozenset((statement, self._suspects[statement].charge) for statement in statements)
        if key not in self._responses:
            self._responses[key] = None
            with suppress(Refusal):  # the function may not run with these inputs held
                variant = self._tape.holding([hold for statement in statements for hold in self._holds_of(statement)])
                invisible = all(self._suspects[statement].is_invisible for statement in statements)
                self._responses[key] = self._symptom.response(variant, same_slope=invisible)
        return self._responses[key]

    def _holds_of(self, statement: Statement) -> list[Hold]:
        if statement not in self._holds:
            holds = []
            for hold in self._suspects[statement].holds(self._symptom):
                self._tape.budget.check()
                holds.append(hold)
            self._holds[statement] = holds
        return self._holds[statement]
