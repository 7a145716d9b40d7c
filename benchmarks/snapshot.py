"""Compare today's verdicts with those on record in snapshot.csv, or record them.

    python benchmarks/snapshot.py [problems] [kernels] [ops] [mutants] [--seeds N] [--record]

Run it before and after any change of the core. It prints each verdict that has changed, and exits 1 if there is a new
false pass or false alarm, or if more than 1% of the passes have been lost. The labels are model-labelled. An operator
case has no label, so there any change to or from `fail` counts.
"""

import argparse
import csv
import itertools
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gradconform
from gradconform.run.loading import load_suite
from gradconform.run.registry import default_backends
from gradconform.run.runner import run_case

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

RECORD = Path(__file__).with_suffix(".csv")
MUTANTS, MUTANT_SEED = 300, 0
MOST_LOST = 0.01  # of the passes


class Problem(NamedTuple):
    name: str
    is_sound: bool | None  # None if it has no label
    check: Callable[[int], gradconform.Result]  # takes the seed


class Row(NamedTuple):
    group: str
    name: str
    seed: str
    status: str
    kind: str
    argument: str
    resolution: str  # the coarsest
    calls: str


def problems() -> Iterator[Problem]:
    from problems import CLEAN, INNOCENT, PROBLEMS, UNDECIDABLE, Kit

    def check(build: Callable[..., tuple], kit: Kit, seed: int) -> gradconform.Result:
        with kit.backend.float64():
            fn, args = build(kit)
            return gradconform.check(fn, *args, backend=kit.framework, seed=seed)

    for kit in map(Kit, default_backends()):
        for problem in (problem for problem in PROBLEMS if kit.framework in problem.frameworks):
            is_sound = problem.labels.get(kit.framework, problem.label) in (CLEAN, INNOCENT, UNDECIDABLE)
            yield Problem(f"{problem.name} on {kit.framework}", is_sound, partial(check, problem.build, kit))


def kernels() -> Iterator[Problem]:
    from fused.kernels import KERNELS, SOUND, Kernel
    from twins import DTYPES, inputs

    def check(kernel: Kernel, variant: str, dtype: object, seed: int) -> gradconform.Result:
        args = inputs(kernel.shapes, dtype, seed)
        return gradconform.check(kernel.function(variant), *args, twin=kernel.twin, seed=seed)

    for (name, kernel), dtype in itertools.product(KERNELS.items(), DTYPES):
        for variant in (*SOUND, *kernel.faults):
            yield Problem(f"{name} {variant} in {dtype}", variant in SOUND, partial(check, kernel, variant, dtype))


def ops() -> Iterator[Problem]:
    from test_ops import SAMPLE

    cases = {case.id: case for case in load_suite("ops")}
    for name, backend in SAMPLE:
        yield Problem(f"{name} on {backend}", None, partial(run_case, cases[name], backend))


def mutants() -> Iterator[Problem]:
    from mutation.frameworks import FRAMEWORKS
    from mutation.functions import Version, build
    from mutation.labels import problem
    from mutation.programs import Program

    framework = FRAMEWORKS["torch"]()

    def check(program: Program, version: Version, seed: int) -> gradconform.Result:
        fn, args = build(framework, program, version)
        return gradconform.check(fn, *args, seed=seed)

    for index in range(MUTANTS):
        program = problem(framework, MUTANT_SEED, index)[0]
        for version in ("clean", "mutant"):
            yield Problem(f"{MUTANT_SEED}-{index} {version}", version == "clean", partial(check, program, version))


GROUPS = {group.__name__: group for group in (problems, kernels, ops, mutants)}


def row_of(group: str, problem: Problem, seed: int) -> Row:
    result = problem.check(seed)
    kind, argument = next(((found.kind, found.argument or "") for found in result.findings), ("", ""))
    resolution = f"{max(result.resolution.values()):.0e}" if result.resolution else ""
    return Row(group, problem.name, str(seed), result.status, kind, argument, resolution, str(result.calls))


def harm(is_sound: bool | None, old: str, new: str) -> str:
    """What is worse about the new status, if anything is."""
    if old != new == "pass" and (is_sound is False or (is_sound is None and old == "fail")):
        return "FALSE PASS"
    if old != new and new in ("fail", "error") and is_sound is not False:
        return "FALSE ALARM"
    return "lost pass" if new != old == "pass" and is_sound is not False else ""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--record", action="store_true", help="put the verdicts of this run on record")
    options = parser.parse_args(arguments)
    if not set(options.groups) <= GROUPS.keys() or options.seeds < 1:
        parser.error(f"the groups are {', '.join(GROUPS)}, and --seeds must be at least 1")
    warnings.simplefilter("ignore")
    with RECORD.open(newline="") as file:
        recorded = {row[:3]: row for row in itertools.starmap(Row, itertools.islice(csv.reader(file), 1, None))}

    pairs, harms, rows = [], [], dict(recorded)
    for group in options.groups:
        for problem, seed in itertools.product(GROUPS[group](), range(options.seeds)):
            new = row_of(group, problem, seed)
            rows[new[:3]], old = new, recorded.get(new[:3], new)
            pairs.append((old, new))
            harms.append(harm(problem.is_sound, old.status, new.status))
            if old[:6] != new[:6]:
                before, after = (" ".join(filter(None, row[3:6])) for row in (old, new))
                print(f"{group}: {problem.name}, seed {seed}: {before} -> {after}  {harms[-1]}", flush=True)
    if options.record:
        with RECORD.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([Row._fields, *sorted(rows.values())])

    passes = sum(old.status == "pass" for old, _ in pairs)
    before, after = (statistics.median(int(row.calls) for row in side) for side in zip(*pairs, strict=True))
    false_passes, false_alarms, lost = map(harms.count, ("FALSE PASS", "FALSE ALARM", "lost pass"))
    print(
        f"{len(pairs)} verdicts: {false_passes} new false passes, {false_alarms} new false alarms, "
        f"{lost} of {passes} passes lost. Median calls: {before:.0f} on record, {after:.0f} now."
    )
    return int(bool(false_passes or false_alarms or lost > MOST_LOST * passes))


if __name__ == "__main__":
    sys.exit(main())
