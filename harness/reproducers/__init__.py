"""Standalone scripts that show a finding with only NumPy and the framework: something to paste into a bug report."""

import re
from collections.abc import Iterable
from pathlib import Path

from gradconform.cases.programs import Program, standalone
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.results import Result
from gradconform.reports.output import Kind, Output
from gradconform.reproducers.histories import find_history
from gradconform.reproducers.lines import find_line
from gradconform.reproducers.witness import SCRIPTS, Witness
from gradconform.run.loading import load_suite, suite_names
from gradconform.run.registry import framework_of, load_backend

KIND = Kind("a reproducer", r"\A# \S.*: [a-z-]+ in .*\n# Prints ", is_python=True)


def write_reproducers(results: Iterable[Result], folder: Path) -> tuple[list[Path], list[str]]:
    """Write a script for each failure of a built-in case. This imports and runs the frameworks.

    Returns:
        The scripts, and a line on each failure that has none.
    """
    failures = [result for result in results if result.findings]
    cases = built_in_cases(result for result in failures if result.role != "user")
    written: list[Path] = []
    left_out = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for result in failures:
            witness = witness_of(result, cases)
            if isinstance(witness, str):
                left_out.append(f"{result.case} on {result.backend}: {witness}")
                continue
            written.append(free_path(folder, result, written))
            Output(written[-1], KIND).write(script(result, witness))
    except OSError as error:
        raise UsageError(f"{error.filename or folder} cannot be written: {error.strerror}") from error
    return written, left_out


def built_in_cases(results: Iterable[Result]) -> dict[str, Case]:
    """By id, the cases of every suite that these results come from."""
    suites = {result.case.partition("/")[0] for result in results} & set(suite_names())
    return {case.id: case for suite in sorted(suites) for case in load_suite(suite)}


def witness_of(result: Result, cases: dict[str, Case]) -> Witness | str:
    """The witness of the result's first finding, or why it has none."""
    case, framework = cases.get(result.case), framework_of(result.backend)
    if case is None or result.role == "user":
        return "it is not a built-in case"
    if framework not in SCRIPTS:
        return f"scripts are written only for {', '.join(SCRIPTS)}"
    find = find_line if isinstance(case.build, Program) else find_history
    return find(case, result.findings[0], load_backend(framework)) or f"no short script shows it in plain {framework}"


def script(result: Result, witness: Witness) -> str:
    """The text of a script that prints the observed number and the right one."""
    head = [f"{result.case}: {result.findings[0].kind} in {result.version}.", f"Prints {witness.subject}."]
    comments = "".join(f"# {line}\n" for line in (*head, *filter(None, [result.source])))
    prints = f'print("observed:", {witness.observed_code})\nprint("right:   ", {witness.right_code})\n'
    setup = SCRIPTS[witness.framework].setup
    return comments + standalone(f"{setup}{witness.code}\n\n{prints}", witness.framework)


def free_path(folder: Path, result: Result, taken: list[Path]) -> Path:
    """A name that no other script of this run has, even where letter case does not count, nor a file of the user's."""
    stem = re.sub(r"[^a-z0-9=.-]+", "_", f"{result.case}_{result.backend}".lower())
    path, count = folder / f"{stem}.py", 1
    while path in taken or (path.exists() and not KIND.describes(path)):
        count += 1
        path = folder / f"{stem}_{count}.py"
    return path
