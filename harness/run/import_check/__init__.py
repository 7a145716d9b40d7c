"""Import interference: a case's derivatives in fresh interpreters, with and without an import."""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gradconform.backends.by_hand import ByHand
from gradconform.core.binding.instructions import is_library, located
from gradconform.core.binding.space import Space
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import Blocking, Claim, Confirmed, Refuted, Unresolved, amended
from gradconform.core.contract.results import Finding, Result
from gradconform.core.numerics.difference import differ
from gradconform.core.protocols.backend import Backend
from gradconform.core.protocols.slots import Slot
from gradconform.run import reads
from gradconform.run.declared.builders import builder_of
from gradconform.run.import_check.probe import VALUE, Measure, Reply, Request, Runner, measures_of
from gradconform.run.loading import cases_in, load_suite, loaded_namespaces, suite_names
from gradconform.run.registry import load_backend

PROBE = "import-interference"
RULES_NAMED = 4  # in one message
# The path comes first, so that the child finds this package and the module wherever its parent does.
CHILD = "import sys; sys.path[:] = sys.argv[2:]; from gradconform.run.import_check.probe import main; main(sys.argv[1])"
ADVICE = "A module should register rules only for its own operations. Until it does, import it in a process of its own."


class _TimedOut(Exception):
    """A fresh interpreter was ended at its time limit. The message says which one."""


def run_after_import(
    case: Case, backend: str | Backend, seed: int, run: Runner, timeout: float | None, *, is_set_up: bool = False
) -> Result:
    """The result that `run` gives without the imports, led by a finding for each derivative that they change.

    It is an error if an interpreter takes more than `timeout` seconds. If this process `is_set_up` for the case, as by
    fixtures, the usual checks run here, and the comparison counts only if a fresh interpreter has the same numbers.
    """
    start = time.perf_counter()
    modules = tuple(dict.fromkeys(case.options.after_import))
    target = backend if isinstance(backend, str) else f"{type(backend).__module__}:{type(backend).__qualname__}"
    try:
        request = Request(*_origin(case), target, seed, modules, case.checks, run, timeout)
        result = _run_here(case, load_backend(target), request) if is_set_up else _run(case, request)
    except _TimedOut as error:
        name = backend if isinstance(backend, str) else backend.name
        result = Result(status="error", reason=str(error), backend=name, seed=seed)
        result = replace(result, role=case.role, must_find=case.must_find, source=case.source)
    return replace(result, case=case.id, seconds=time.perf_counter() - start)


def _run(case: Case, request: Request) -> Result:
    after = _ask(replace(request, imports=True))  # first, since it refuses a module that cannot be imported
    before = _ask(replace(request, judges=True, examples=case.options.examples))
    if before.result is None:
        raise UsageError(f"{case.id} cannot be run in a fresh interpreter: {before.crash}")
    return _compared(before.result, request, before, after)


def _run_here(case: Case, backend: Backend, request: Request) -> Result:
    after, before = _ask(replace(request, imports=True)), _ask(request)
    plain = replace(case, options=replace(case.options, after_import=()))
    result = _compared(request.run(plain, backend, request.seed), request, before, after)
    if result and any(_changes(before, Reply(measures_of(plain, backend, request.seed)), "")):
        return _unchecked(result, "without its fixtures, the case gives other numbers")
    return result


def _compared(result: Result, request: Request, before: Reply, after: Reply) -> Result:
    modules = ", ".join(request.modules)
    if before.loaded:
        return _unchecked(
            result, f"{before.loaded[0]} is imported by the case or its framework, so no run is without it"
        )
    if not any(measure.vector is not None for measure in before.measures.values()):
        return _unchecked(result, "the case does not run even without the import")
    findings, rules = list(_changes(before, after, modules)), _replaced(before, after)
    if not findings:
        return amended(result, [Confirmed(Claim(PROBE))])
    # Unless a rule was replaced and the value was not, it may be the case that differs from one process to the next.
    if not (rules and _is_same(before, after, VALUE)) and any(_changes(before, _ask(request), modules)):
        return _unchecked(result, "the case gives other numbers in each interpreter: seed its random data")
    findings = [_blaming(finding, rules) for finding in findings]
    findings[0] = replace(findings[0], advice=ADVICE)
    return amended(result, [Refuted(Claim(PROBE), finding) for finding in findings])


def _unchecked(result: Result, reason: str) -> Result:
    """The comparison is what was asked for, so without it there is no pass."""
    unknown = Blocking(Claim("the import's effect"), f"The import's effect is unknown: {reason}.")
    return amended(result, [Unresolved(Claim(PROBE), reason), unknown])


def _changes(before: Reply, after: Reply, modules: str) -> Iterator[Finding]:
    """A changed value accounts for every derivative, and a changed first derivative for the second ones."""
    if after.crash:
        yield Finding(kind="import-interference", message=f"After importing {modules}, {after.crash}.")
        return
    for order in range(3):
        found = [
            finding
            for label, old in before.measures.items()
            if old.order == order
            for finding in _differences(
                old, after.measures.get(label, Measure(order)), f"After importing {modules}, {label}"
            )
        ]
        if found:
            yield from found
            return


def _differences(old: Measure, new: Measure, subject: str) -> Iterator[Finding]:
    if old.vector is None:
        return
    if new.vector is None or new.arrays != old.arrays:
        what = f"raises {new.error}" if new.vector is None else "has another shape"
        yield Finding(kind="import-interference", message=f"{subject} {what}".rstrip(".") + ".")
        return
    space = Space([Slot(*array) for array in old.arrays], ByHand())
    before, after = space.vector(old.vector), space.vector(new.vector)
    for i in range(len(space.slots)):
        if difference := differ(after.only([i], before), before, 0.0):
            entry = difference.entry
            place: dict[str, Any] = (
                {"argument": entry.slot.path, "index": entry.indices} if old.by_argument else {"output": str(entry)}
            )
            yield Finding(
                kind="import-interference",
                message=f"{subject} gives another result.",
                observed=difference.observed,
                expected=difference.expected,
                observed_by="with the import",
                expected_by="without it",
                **place,
            )


def _is_same(before: Reply, after: Reply, label: str) -> bool:
    old, new = before.measures[label].vector, after.measures.get(label, Measure(0)).vector
    return old is not None and new is not None and np.array_equal(old, new)


def _replaced(before: Reply, after: Reply) -> dict[str, list[str]]:
    """Each rule that was there and is now another, with the places of its new code outside the framework."""
    changed = {
        name: [place for place in after.rules[name] if place not in places]
        for name, places in before.rules.items()
        if after.rules.get(name, places) != places
    }
    # A framework adds kernels and wraps functions of its own as more of it is imported, so foreign code comes first.
    foreign = {name: [place for place in places if place in after.foreign] for name, places in changed.items()}
    return {name: places for name, places in foreign.items() if places} or {
        name: [] for name in changed if set(before.rules[name]) - set(after.rules[name])
    }


def _blaming(finding: Finding, rules: dict[str, list[str]]) -> Finding:
    if not rules:
        return finding
    names = ", ".join(list(rules)[:RULES_NAMED]) + f" and {len(rules) - RULES_NAMED:,} more" * (
        len(rules) > RULES_NAMED
    )
    finding = replace(finding, operation=f"{names}, replaced by the import")
    file, _, line = next((place for places in rules.values() for place in places), "").rpartition(":")
    return replace(finding, **located(file, int(line))) if file else finding


def _origin(case: Case) -> tuple[str, str, str]:
    """The suite or else the file that a fresh interpreter loads the case from, and its id there."""
    suite = case.id.partition("/")[0]
    if case.role != "user" and suite in suite_names() and any(other.id == case.id for other in load_suite(suite)):
        return suite, "", case.id
    home = getattr(builder_of(case), "__globals__", {})
    namespaces = [home, *loaded_namespaces()]
    for namespace in namespaces if case.rebuilds else ():
        if (file := namespace.get("__file__")) and not is_library(file):
            for other in cases_in(namespace):
                if other.build is case.build or (builder_of(other) is builder_of(case) and other.id == case.id):
                    return "", file, other.id
    raise UsageError("after_import needs a case declared at the top level of a file, for a fresh interpreter to load")


def _ask(request: Request) -> Reply:
    if CHILD in sys.orig_argv:  # or each interpreter would start another, without end
        raise UsageError("a file of cases must not run them with after_import while it is being imported")
    with tempfile.TemporaryDirectory(prefix="gradconform-") as folder:
        channel = Path(folder, "message")
        channel.write_bytes(pickle.dumps(request))
        command = [sys.executable, "-c", CHILD, str(channel), *sys.path]
        try:
            code = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=request.timeout).returncode
        except subprocess.TimeoutExpired:
            which = f"{'imports' if request.imports else 'does not import'} {', '.join(request.modules)}"
            raise _TimedOut(f"timed out after {request.timeout:g} s, in the interpreter that {which}") from None
        reply = pickle.loads(channel.read_bytes())
    if isinstance(reply, UsageError):
        raise reply
    if not isinstance(reply, Reply):
        return Reply(crash=f"the interpreter ends with exit code {code}")
    reads.note(reply.files)
    return reply
