"""One table that scores `check` and a framework's own checkers on the same problems."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from peers import Array, Function, Peer
from tables import markdown_table

OURS = "`check`"
COLUMNS = (
    *("Problems", "Checker"),
    *("Faulty", "Caught", "False passes", "Faulty, undecided"),
    *("Sound", "Confirmed", "False alarms", "Sound, undecided"),
)


class Problem(NamedTuple):
    build: Callable[[], tuple[Function, Sequence[Array]]]  # each checker gets its own function, which may hold state
    is_faulty: bool
    size: int  # the number of entries in or out, whichever is larger
    is_plain: bool  # whether it is of the sort that the frameworks' checkers are made for


@dataclass
class Scoreboard:
    peers: Sequence[Peer]
    plain: str  # the name of the plain problems in the table
    verdicts: list[tuple[Problem, dict[str, str]]] = field(default_factory=list)  # each checker's status, by its name

    def add(self, problem: Problem, our_status: str) -> dict[str, str]:
        """Run the peers on a problem, and return every checker's status."""
        theirs = {peer.name: peer.status(*problem.build()) for peer in self.peers if problem.size <= peer.limit}
        statuses = {OURS: our_status, **theirs}
        self.verdicts.append((problem, statuses))
        return statuses

    def table(self) -> str:
        """A checker with a limit on size is set beside the others on the problems within that limit only."""
        rows = []
        for title, only_plain in (("all", False), (self.plain, True)):
            for limit in sorted({peer.limit for peer in self.peers}, reverse=True):
                chosen = [(p, s) for p, s in self.verdicts if p.size <= limit and (p.is_plain or not only_plain)]
                within = f", up to {limit:,} entries" if limit < float("inf") else ""
                for name in (OURS, *(peer.name for peer in self.peers if peer.limit >= limit)):
                    faulty = Counter(statuses[name] for problem, statuses in chosen if problem.is_faulty)
                    sound = Counter(statuses[name] for problem, statuses in chosen if not problem.is_faulty)
                    rows.append(
                        [title + within, name, *_scores(faulty, "fail", "pass"), *_scores(sound, "pass", "fail")]
                    )
        return markdown_table(COLUMNS, rows)


def _scores(statuses: Counter[str], right: str, wrong: str) -> tuple[int, int, int, int]:
    """Every status but `pass` and `fail` is undecided."""
    total = statuses.total()
    return total, statuses[right], statuses[wrong], total - statuses[right] - statuses[wrong]
