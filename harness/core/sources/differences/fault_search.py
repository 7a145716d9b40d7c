"""Following up the cells that did not agree: down to one entry, and to a fault or a doubt."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gradconform.core.sources.differences.explanations import BLUR, EDGE, EXCUSES, KINK
from gradconform.core.sources.differences.ladder import Ladder
from gradconform.core.sources.differences.line import Line
from gradconform.core.sources.differences.projection import Cell, Indices
from gradconform.core.sources.differences.verdict import Verdict
from gradconform.core.space import Entry

MOST_FAULTS = 4  # one for each argument, up to this many; more are nearly always echoes
MOST_HEARINGS = 24  # suspects examined in full
MOST_SPLITS = 8  # of unclear cells, in search of a fault beside a kink
SECOND_OPINION = 0.59  # shifts the ladder by half a rung
CARRIES = 0.25  # one half carries at least half of a sum's discrepancy; this leaves room for noise
JUMPY = 1e-3  # share of the largest jump in the gradient that marks an entry as on a kink


@dataclass(frozen=True)
class Fault:
    cell: Cell
    ladder: Ladder


@dataclass(frozen=True)
class Doubt:
    reason: str  # completes "The function ..."
    entry: Entry | None


@dataclass
class Outcome:
    faults: list[Fault] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


class Inquiry:
    """The work is bounded, so whatever is still open at the end is a doubt."""

    def __init__(self, most_faults: int = MOST_FAULTS, splits: int = MOST_SPLITS) -> None:
        self.outcome = Outcome()
        self._most_faults, self._splits, self._hearings = most_faults, splits, MOST_HEARINGS

    def pursue(self, cells: Iterable[tuple[Cell, bool]]) -> Outcome:
        """Each cell comes with whether it must be confirmed, or is there only to catch faults."""
        waiting = deque(cells)
        while waiting and len(self.outcome.faults) < self._most_faults:
            cell, needed = waiting.popleft()
            remainder = self._without_known_faults(cell)
            if remainder is None:
                continue
            if remainder.verdict is Verdict.SUSPECT:
                waiting.extendleft((again, needed) for again in self._hear(remainder, needed))
            elif remainder.verdict is Verdict.UNCLEAR and needed and not self._agrees_on_other_steps(remainder):
                waiting.extend((part, True) for part in self._split(remainder))
        return self.outcome

    def _without_known_faults(self, cell: Cell) -> Cell | None:
        if not self.outcome.faults:
            return cell
        space, direction = cell.site.function.inputs, cell.direction.copy()
        for fault in self.outcome.faults:
            direction[space.spans[space.position(fault.cell.inputs[0])]] = 0.0
        if np.array_equal(direction, cell.direction):
            return cell
        return cell.remeasure(cell.row[None], direction)[0] if direction.any() else None

    def _hear(self, cell: Cell, needed: bool) -> list[Cell]:
        """Convict or excuse a suspect, and return what is left of it to look at."""
        if not self._hearings:
            if needed and cell.lenient_verdict > Verdict.AGREES:
                self._doubt(cell, BLUR)
            return []
        self._hearings -= 1
        narrowed = narrow(cell)
        # The steps must go down to the last digits of the entries that are left, however small those are.
        line = Line(cell.site, narrowed.row[None], narrowed.direction * min(narrowed.own_size, 1.0))
        ladder = Ladder(line, SECOND_OPINION)
        (accused,) = narrowed.compare(line, ladder.estimate())
        if accused.lenient_verdict <= Verdict.AGREES:
            return []
        reason = _why_unclear(accused)
        if accused.lenient_verdict is Verdict.SUSPECT:
            excuse = next(filter(None, (find(accused) for find in EXCUSES)), None)
            if excuse is None:
                self.outcome.faults.append(Fault(accused, ladder))
                return [cell]
            if excuse.confirms:
                return []
            reason = excuse.reason
        if needed:
            self._doubt(accused, reason)
        if len(accused.inputs) == len(cell.inputs) or not self._splits:
            return []
        self._splits -= 1
        return cell.remeasure(cell.row[None], cell.direction - narrowed.direction)

    def _agrees_on_other_steps(self, cell: Cell) -> bool:
        """One ladder can be unlucky: rounded values line up by chance, or its steps suit another output."""
        if not (cell.is_single and self._hearings and not self.outcome.doubts):
            return False
        self._hearings -= 1
        (again,) = cell.compare(cell.line, Ladder(cell.line, SECOND_OPINION).estimate())
        return again.verdict <= Verdict.AGREES

    def _split(self, cell: Cell) -> list[Cell]:
        jumpy = _jumpy(cell) if len(cell.inputs) > 1 else cell.inputs
        if cell.is_single or not self._splits:
            self._doubt(cell, _why_unclear(cell), jumpy)
            return []
        self._splits -= 1
        if len(cell.inputs) == 1:
            return cell.split_outputs()
        return cell.split_inputs(jumpy if 0 < len(jumpy) < len(cell.inputs) else None)[::-1]

    def _doubt(self, cell: Cell, reason: str, suspects: Indices | None = None) -> None:
        named = len(cell.inputs) == 1 or (reason != BLUR and suspects is not None and len(suspects) > 0)
        coordinate = suspects[0] if suspects is not None and len(suspects) else cell.inputs[0]
        self.outcome.doubts.append(Doubt(reason, cell.site.function.inputs.entry(coordinate) if named else None))


def narrow(cell: Cell) -> Cell:
    """Halve the inputs and then the outputs, for as long as one half carries the discrepancy."""
    while len(cell.inputs) > 1 and (half := _guilty_half(cell, cell.split_inputs)):
        cell = half
    while len(cell.outputs) > 1 and (half := _guilty_half(cell, cell.split_outputs)):
        cell = half
    return cell


def _guilty_half(cell: Cell, split: Callable[..., list[Cell]]) -> Cell | None:
    for quick in (True, False):
        halves = [half for half in split(quick=quick) if half.verdict is Verdict.SUSPECT]
        worst = max(halves, key=lambda half: (half.error, abs(float(half.estimate.slope))), default=None)
        if worst and worst.error >= CARRIES * cell.error:
            return worst
    return None


def _jumpy(cell: Cell) -> Indices:
    """The inputs whose gradient jumps across the point, worst first. Only a guess at where to cut."""
    site = cell.site
    move = site.tolerance.epsilon**0.5 * cell.direction
    try:
        ahead, behind = (site.function.gradient(site.point + sign * move, cell.row) for sign in (1, -1))
    except Exception:
        return cell.inputs[:0]
    jumps = np.abs((ahead - behind) * cell.direction)[cell.inputs]
    jumps[~np.isfinite(jumps)] = np.inf
    chosen = np.flatnonzero((jumps > 0) & (jumps >= JUMPY * jumps.max()))
    return cell.inputs[chosen[np.argsort(-jumps[chosen], kind="stable")]]


def _why_unclear(cell: Cell) -> str:
    return EDGE if cell.estimate.undefined else KINK if cell.estimate.kinked else BLUR
