"""Score `check` and each framework's own checker on the problems in tests/problems.

    python benchmarks/accuracy.py [torch] [jax] [autograd]

The problems are model-labelled and were used to develop `check`, so they favour it. `mutants.py --peer` prints the
same table for random programs. peers.py says what the other checkers are asked, and what counts as undecided.

The "plain float64" problems are those that the other checkers are made for. They leave out lower precision, faults
that come from state, and points at which finite differences cannot decide, such as kinks.

It exits 1 if a verdict of `check` differs from a problem's label.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from peers import PEERS, Array, Function
from scoreboard import Problem, Scoreboard

import gradconform
from gradconform.core.binding.function import Binding
from gradconform.core.binding.subject import Subject
from gradconform.core.contract.options import Options
from gradconform.run.registry import default_backends

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from problems import CLEAN, INNOCENT, PROBLEMS, UNDECIDABLE, Kit, is_right
from problems.kit import Problem as Labelled

SOUND = (CLEAN, INNOCENT, UNDECIDABLE)
NOT_PLAIN = (UNDECIDABLE, "stale-value", "cache-leak", "input-mutated")


def posed(kit: Kit, labelled: Labelled, label: str) -> Problem:
    """The problem as a function of a flat list of arrays, which is all that the other checkers take."""

    def bind() -> tuple[Subject, Sequence[Array]]:
        binding = Binding(*labelled.build(kit), kit.backend, Options())
        return binding.function(binding.point)[0], binding.inputs.unpack(binding.point)

    def build() -> tuple[Function, Sequence[Array]]:
        subject, arrays = bind()
        return subject.flat, arrays

    subject, _ = bind()
    spaces = subject.inputs, subject.outputs
    is_float64 = all(slot.dtype in ("float64", "complex128") for space in spaces for slot in space.slots)
    return Problem(
        build, label not in SOUND, max(space.size for space in spaces), is_float64 and label not in NOT_PLAIN
    )


def score(kit: Kit, problems: Sequence[Labelled], verbose: bool) -> int:
    """Print one framework's table, and return the number of problems that `check` misjudges."""
    board, misjudged = Scoreboard(PEERS[kit.framework], "plain float64"), 0
    for labelled in problems:
        label = labelled.labels.get(kit.framework, labelled.label)
        fn, args = labelled.build(kit)
        result = gradconform.check(fn, *args, backend=kit.framework)
        statuses = board.add(posed(kit, labelled, label), result.status)
        misjudged += not is_right(label, result)
        if verbose or not is_right(label, result):
            verdicts = "; ".join(f"{name}: {status}" for name, status in statuses.items())
            print(f"{labelled.name} ({label})  {verdicts}", file=sys.stderr)
    print(f"### {kit.framework}\n\n{board.table()}\n", flush=True)
    return misjudged


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("frameworks", nargs="*", default=default_backends())
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth problem")
    parser.add_argument("--verbose", action="store_true", help="print each problem's verdicts on standard error")
    options = parser.parse_args(arguments)
    if not set(options.frameworks) <= set(PEERS):
        parser.error(f"the frameworks that have a checker are {', '.join(PEERS)}")
    if options.every < 1:
        parser.error("--every must be at least 1")
    misjudged = 0
    for kit in map(Kit, options.frameworks):
        problems = [problem for problem in PROBLEMS if kit.framework in problem.frameworks]
        with kit.backend.float64(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            misjudged += score(kit, problems[:: options.every], options.verbose)
    return int(misjudged > 0)


if __name__ == "__main__":
    sys.exit(main())
