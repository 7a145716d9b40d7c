"""What runs in each fresh interpreter of the import-interference check."""

import importlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gradconform.core.binding.instructions import is_library
from gradconform.core.binding.space import Space
from gradconform.core.binding.state import preserved, seed_generators
from gradconform.core.binding.vector import Numbers, Vector
from gradconform.core.checks.second_order import MODES
from gradconform.core.checks.trial import Trial
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import Refusal, Unsupported, UsageError, summarise
from gradconform.core.contract.evidence import Derivative, Mode
from gradconform.core.contract.results import Result
from gradconform.core.protocols.backend import Backend
from gradconform.run import reads
from gradconform.run.loading import load_file, load_suite
from gradconform.run.registry import load_backend

VALUE = "the plain call"

Runner = Callable[[Case, Backend, int], Result]  # must be at the top level of a module, so that it can be pickled


@dataclass(frozen=True)
class Request:
    suite: str
    file: str
    case: str
    backend: str
    seed: int
    modules: tuple[str, ...]
    checks: tuple[str, ...]
    run: Runner
    timeout: float | None  # seconds for each interpreter
    imports: bool = False  # whether to import the modules
    judges: bool = False  # whether to run the usual checks as well
    examples: int = 0


class Measure(NamedTuple):
    """A value or a derivative, or the error that it raised."""

    order: int
    vector: Numbers | None = None
    arrays: tuple[tuple[str, tuple[int, ...], str], ...] = ()  # the path, shape and type of each
    by_argument: bool = False  # whether those are arguments or outputs
    error: str = ""


@dataclass(frozen=True)
class Reply:
    measures: dict[str, Measure] = field(default_factory=dict)
    rules: dict[str, list[str]] = field(default_factory=dict)
    foreign: frozenset[str] = frozenset()  # the places among those that are outside the framework
    loaded: tuple[str, ...] = ()  # the modules that were imported though the request did not say to
    result: Result | None = None
    crash: str = ""
    files: frozenset[str] = frozenset()  # those that the interpreter read


def main(channel: str) -> None:
    """Replace the request in this file by its reply. Whatever the case prints cannot reach that."""
    path = Path(channel)
    request = pickle.loads(path.read_bytes())
    reads.watch()
    try:
        reply: Reply | UsageError = replace(answer(request), files=frozenset(reads.paths()))
    except UsageError as error:
        reply = error
    path.write_bytes(pickle.dumps(reply))
    sys.stdout.flush()
    os._exit(0)  # unloading a framework can take as long as the check


def answer(request: Request) -> Reply:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    if request.file:
        sys.path.append(os.path.dirname(request.file))
    for module in request.modules if request.imports else ():
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            raise UsageError(f"module {module!r} cannot be imported: {summarise(error)}") from error
    backend, rules = load_backend(request.backend), {}
    try:
        case = _load(request, backend)
    except UsageError as error:
        if not request.imports:
            raise
        return Reply(crash=str(error))
    with suppress(Unsupported):
        backend.meter().clear_caches()  # the module may have traced something before it replaced a rule
    measures = measures_of(case, backend, request.seed)
    with suppress(Unsupported):
        rules = backend.meter().rules()
    foreign = frozenset(place for places in rules.values() for place in places if _is_foreign(place))
    loaded = () if request.imports else tuple(module for module in request.modules if module in sys.modules)
    result = request.run(case, backend, request.seed) if request.judges else None
    return Reply(measures, rules, foreign, loaded, result)


def _load(request: Request, backend: Backend) -> Case:
    seed_generators(backend, request.seed)
    for case in load_suite(request.suite) if request.suite else load_file(Path(request.file)):
        if case.id == request.case:
            options = replace(case.options, after_import=(), checks=request.checks, examples=request.examples)
            return replace(case, options=options)
    raise UsageError(f"{request.file or request.suite} does not declare {request.case} every time that it is imported")


def _is_foreign(place: str) -> bool:
    file = place.rpartition(":")[0]
    return os.path.isfile(file) and not is_library(file)


def measures_of(case: Case, backend: Backend, seed: int) -> dict[str, Measure]:
    """The cotangent and tangent are all ones where there is one entry, so that the numbers are plain derivatives."""
    with preserved(backend), backend.float64(), ExitStack() as cleanup:
        trial = cache(lambda: Trial.start(case, backend, seed, cleanup))

        def measure(order: int, compute: Callable[[Trial], tuple[Vector, Space]]) -> Measure:
            try:
                vector, space = compute(trial())
            except (Refusal, UsageError) as error:
                return Measure(order, error=summarise(error))
            arrays = tuple((slot.path, slot.shape, slot.dtype) for slot in space.slots)
            return Measure(order, np.asarray(vector), arrays, space is trial().subject.inputs)

        measures = {
            VALUE: measure(0, lambda trial: (trial.value, trial.subject.outputs)),
            "reverse mode": measure(1, _reverse),
        }
        if "forward" in case.checks:
            measures["forward mode"] = measure(1, _forward)
        for outer in MODES if "second-order" in case.checks else ():
            measures[f"{outer}-over-reverse"] = measure(2, partial(_second, outer=outer))
        return measures


def _weights(trial: Trial, space: Space) -> Vector:
    ones = space.full(1.0)
    return ones * ones.weights(trial.rng("imports")) if space.size > 1 else ones


def _reverse(trial: Trial) -> tuple[Vector, Space]:
    function = trial.subject
    return function.gradient(trial.point, _weights(trial, function.outputs)), function.inputs


def _forward(trial: Trial) -> tuple[Vector, Space]:
    function = trial.subject
    return function.tangent(trial.point, _weights(trial, function.inputs)), function.outputs


def _second(trial: Trial, outer: Mode) -> tuple[Vector, Space]:
    """A product of the Hessian with a vector."""
    function = trial.subject
    backend = function.nesting_backend(Derivative(outer, "reverse"), trial.point)
    gradient, direction = function.on(backend).derivative("reverse"), _weights(trial, function.inputs)
    point = trial.point.joined(_weights(trial, function.outputs))
    if outer == "reverse":
        return gradient.gradient(point, direction).take(range(len(direction.slots))), function.inputs
    return gradient.tangent(point, direction.joined(function.outputs.full(0.0))), function.inputs
