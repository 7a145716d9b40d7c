"""Score `check` on seeded random programs, each as a clean version and as a mutant with one derivative fault.

    python benchmarks/mutants.py --count 300 --min-caught 0.98 --max-false-passes 0.005
    python benchmarks/mutants.py --count 300 --seed SEED --peer

The programs mix precisions, dispatch on dtype and have arguments of unlike scale. It exits 1 if a score is missed.
For a fair comparison, choose a seed that was never used in development. peers.py says how the others are scored.
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from mutation.frameworks import FRAMEWORKS, Framework
from mutation.functions import Version, build
from mutation.labels import Label, problem
from mutation.programs import Program
from peers import PEERS
from scoreboard import Problem, Scoreboard

import gradconform

VERSIONS: tuple[Version, ...] = ("clean", "mutant")

Checker = Callable[[Framework, Program, Version], str]


class Row(NamedTuple):
    """The statuses of one program's two versions."""

    groups: tuple[str, ...]  # the lines of the table that it counts in, the broadest first
    clean: str
    mutant: str


def our_status(fw: Framework, program: Program, version: Version) -> str:
    fn, args = build(fw, program, version)
    return gradconform.check(fn, *args).status


def posed(fw: Framework, program: Program, version: Version) -> Problem:
    inputs = sum(x.size for x in program.arguments)
    outputs = program.data["x"].size if program.reduction == "none" else 1
    is_plain = program.precision == "float64"
    return Problem(partial(build, fw, program, version), version == "mutant", max(inputs, outputs), is_plain)


def judge(checker: Checker, fw: Framework, program: Program, label: Label) -> Row:
    size = sum(x.size for x in program.arguments)
    band = "size 1-16" if size <= 16 else "size 17-999" if size < 1000 else "size >= 1000"
    groups = "all", program.precision, band, program.fault, "resolvable" if label.resolvable else "below noise"
    return Row(groups, checker(fw, program, "clean"), checker(fw, program, "mutant"))


def scores(rows: Sequence[Row]) -> dict[str, float]:
    """Each share, under the name of the option that limits it. With no resolvable mutant, none was missed."""
    caught = [row.mutant == "fail" for row in rows if "resolvable" in row.groups]
    return {
        "min_caught": float(np.mean(caught)) if caught else 1.0,
        "max_false_passes": float(np.mean([row.mutant == "pass" for row in rows])),
        "max_false_alarms": float(np.mean([row.clean == "fail" for row in rows])),
        "min_confirmed": float(np.mean([row.clean == "pass" for row in rows])),
    }


def print_table(title: str, rows: Sequence[Row]) -> None:
    """One line for each group."""
    print(f"\n{title:20}    n | FALSE PASS  caught  inconclusive | FALSE ALARM  confirmed  inconclusive")
    for _, group in sorted({pair for row in rows for pair in enumerate(row.groups)}):
        members = [row for row in rows if group in row.groups]
        clean, mutant = Counter(row.clean for row in members), Counter(row.mutant for row in members)
        left = f"{group:20} {len(members):4} | {mutant['pass']:10} {mutant['fail']:7} {mutant['inconclusive']:13}"
        print(f"{left} | {clean['fail']:11} {clean['pass']:10} {clean['inconclusive']:13}")


def show(fw: Framework, seed: int, index: int) -> None:
    program, label = problem(fw, seed, index)
    arguments = zip(program.units, program.arguments, strict=True)
    data = {name: f"shape {x.shape}, up to {np.abs(x).max():.3g}" for name, x in arguments}
    for name, value in (vars(program) | {"factor": np.unique(program.factor), "data": data}).items():
        print(f"{name:10} {value}")
    print(label)
    for version in VERSIONS:
        fn, args = build(fw, program, version)
        print(f"\n--- {version}\n{gradconform.check(fn, *args)}")


def run(fw: Framework, options: argparse.Namespace) -> int:
    ours, board = [], Scoreboard(PEERS[options.backend], "float64 throughout")
    for index in range(options.count):
        program, label = problem(fw, options.seed, index)
        ours.append(row := judge(our_status, fw, program, label))
        if (row.clean, row.mutant) != ("pass", "fail"):
            groups = ", ".join(row.groups[1:])
            print(f"{options.seed}-{index}: clean {row.clean}, mutant {row.mutant}  ({groups})", flush=True)
        if options.peer:
            board.add(posed(fw, program, "clean"), row.clean)
            board.add(posed(fw, program, "mutant"), row.mutant)
    print_table("gradconform", ours)
    if options.peer:
        print(f"\n### {options.backend}, seed {options.seed}\n\n{board.table()}")
    shares, limits = scores(ours), vars(options)
    missed = {
        name: share < limits[name] if name.startswith("min") else share > limits[name] for name, share in shares.items()
    }
    summary = ", ".join(f"{name[4:]} {share:.3f}{' MISSED' * missed[name]}" for name, share in shares.items())
    print(f"\n{summary}; {time.process_time():.0f} CPU seconds")
    return int(any(missed.values()))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--backend", choices=list(FRAMEWORKS), default="torch")
    parser.add_argument("--show", metavar="ID", help="print one problem, SEED-INDEX, and the verdicts on it")
    parser.add_argument(
        "--peer", action="store_true", help="also score the framework's own checkers, in a Markdown table"
    )
    parser.add_argument("--min-caught", type=float, default=0.0, help="share of the resolvable mutants")
    parser.add_argument("--max-false-passes", type=float, default=1.0, help="share of all mutants")
    parser.add_argument("--max-false-alarms", type=float, default=1.0, help="share of the clean programs")
    parser.add_argument("--min-confirmed", type=float, default=0.0, help="share of the clean programs")
    options = parser.parse_args(arguments)
    if options.count < 1:
        parser.error("--count must be at least 1")
    fw = FRAMEWORKS[options.backend]()
    with fw.float64(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not options.show:
            return run(fw, options)
        show(fw, *map(int, options.show.split("-")))
        return 0


if __name__ == "__main__":
    raise SystemExit(main())
