"""Reducing a finding to a function of one real variable, whose derivative anyone can check by differences.

The search shares no code with the checks, so a witness is also a second opinion on the finding.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradconform.cases.programs import Program, define, uses
from gradconform.core.binding.state import preserved
from gradconform.core.contract.case import Case
from gradconform.core.contract.results import Finding
from gradconform.core.numerics.limits import FLOAT64
from gradconform.core.protocols.backend import Backend, as_numpy
from gradconform.reproducers.witness import SCRIPTS, Witness

# Five-point differences, by the order of the derivative.
STENCILS = {
    1: "(8 * (along(h) - along(-h)) - (along(2 * h) - along(-2 * h))) / (12 * h)",
    2: "(16 * (along(h) + along(-h)) - (along(2 * h) + along(-2 * h)) - 30 * along(0.0)) / (12 * h**2)",
}
QUANTITIES = ("value", "slope", "curvature")
STEPS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
SINGLE_PRECISION_STEPS = (0.125, 0.0625, 0.03125, 0.015625)  # around the sixth root of its epsilon
MARGIN = 30  # times the change between neighbouring steps: a smaller discrepancy shows nothing
FINEST = 1e-7  # relative, and about the least discrepancy that the checks report
ROUNDING = 1e-11  # what differences leave of a derivative that is 0
MAX_ATTEMPTS = 200  # pairs of a direction and an output


@dataclass(frozen=True)
class _Line:
    """A fault, as the derivative at 0 of `along(t)`: one real number of the output as the arguments move."""

    program: Program
    framework: str
    modes: tuple[str, ...]  # outermost first; none for a wrong value
    moves: dict[str, Any]  # the direction of each argument that moves
    readout: str  # that number, as an expression in the output `out`
    step: float | None = None  # of the differences that give `right`; None if the case's reference gave it
    observed: float = np.nan
    right: float = np.nan
    error: float = 0.0

    def code(self) -> str:
        """Definitions of `fn`, its arguments and `along`."""
        arguments = self.program.arguments
        moved = ", ".join(map(self._moved, arguments))
        along = f"def along(t):\n    out = fn({moved})\n    return {self.readout}"
        data = _data({**arguments, **{f"d{name}": move for name, move in self.moves.items()}})
        helpers = [code for name, code in SCRIPTS[self.framework].helpers.items() if uses(self.derivative(), name)]
        return "\n\n\n".join([self.program.code(self.framework), data, along, *helpers])

    def _moved(self, name: str) -> str:
        if name not in self.moves:
            return name
        is_float64 = self.program.arguments[name].dtype == np.float64
        return f"{name} + t * d{name}" if is_float64 else SCRIPTS[self.framework].moved.format(name)

    def witness(self) -> Witness:
        order, code, right_code = len(self.modes), self.code(), f"{self.right!r}"
        number = SCRIPTS[self.framework].number
        if self.step is not None:
            code, right_code = f"{code}\n\n\nh = {self.step!r}", number.format(STENCILS[order])
        by = f", by {'-over-'.join(self.modes)} mode" if order else ""
        source = "NumPy, SciPy or mpmath" if self.step is None else "differences"
        subject = f"the {QUANTITIES[order]} of along(t) at 0{by}, against {source}"
        observed_code = number.format(self.derivative())
        return Witness(self.framework, subject, code, observed_code, right_code, self.observed, self.right, self.error)

    def derivative(self) -> str:
        """The expression for the observed number."""
        scripts = SCRIPTS[self.framework]
        if self.modes in scripts.preferred:
            return scripts.preferred[self.modes]
        text = "along"
        for mode in reversed(self.modes):
            text = scripts.derivatives[mode].format(text)
        return f"{text}({scripts.zero})"


def find_line(case: Case, finding: Finding, backend: Backend) -> Witness | None:
    """The simplest witness that shows the finding, if the case is a program and there is one."""
    if not isinstance(case.build, Program):
        return None
    with preserved(backend), backend.float64():
        program = replace(case.build, arguments=case.build.arguments_for(backend.name))
        start = _Line(program, backend.name, _modes(finding), {}, "out")
        outputs = _outputs(define(f"{start.code()}\nvalue = along(0.0)", backend.name)["value"], backend)
        if finding.kind == "wrong-gradient" and finding.observed is None and finding.argument:
            return _wrong_form(start, finding.argument, outputs)
        if finding.kind == "wrong-tangent" and finding.observed is None and finding.output:
            return _wrong_tangent_form(start, finding.output)
        if finding.kind == "wrong-value":
            line = _wrong_value(start, finding, outputs)
        elif finding.expected_by == "reference":
            line = _against_reference(start, case, outputs)
        else:
            line = _search(start, finding, outputs)
    return line.witness() if line else None


def _data(arrays: Mapping[str, Any]) -> str:
    def literal(values: Any) -> str:
        return f"np.float32({values.tolist()})" if values.dtype == np.float32 else f"{values.tolist()}"

    return "\n".join(f"{name} = array({literal(np.asarray(values))})" for name, values in arrays.items())


def _wrong_form(start: _Line, argument: str, outputs: dict[str, Any]) -> Witness | None:
    """A gradient whose shape or type is not its argument's."""
    program, framework = start.program, start.framework
    loss = f"def loss({argument}):\n    out = fn({', '.join(program.arguments)})\n    return {_weighted(outputs)}"
    gradient = f"gradient = {SCRIPTS[framework].derivatives['reverse'].format('loss')}({argument})"
    code = "\n\n\n".join([program.code(framework), _data(program.arguments), loss, gradient])
    return _compare_forms(framework, code, "gradient", argument)


def _wrong_tangent_form(start: _Line, output: str) -> Witness | None:
    """A tangent whose shape or type is not its output's."""
    line = replace(start, moves=_joint_move(start.program), readout=output.replace("output", "out"))
    code = f"{line.code()}\n\n\nvalue, tangent = along(0.0), {line.derivative()}"
    return _compare_forms(start.framework, code, "tangent", "value")


def _compare_forms(framework: str, code: str, derivative: str, original: str) -> Witness | None:
    forms = [f'f"{{{name}.dtype}} {{tuple({name}.shape)}}"' for name in (derivative, original)]
    names = define(code, framework)
    observed, right = (eval(form, names) for form in forms)
    subject = f"the type and shape of the {derivative}, against those of `{original}`"
    return Witness(framework, subject, code, forms[0], forms[1], observed, right) if observed != right else None


def _modes(finding: Finding) -> tuple[str, ...]:
    if finding.kind == "wrong-value":
        return ()
    if finding.kind == "wrong-second-order":
        return tuple(finding.observed_by.split("-over-"))
    return ("forward",) if finding.kind == "wrong-tangent" else ("reverse",)


def _outputs(value: Any, backend: Backend, path: str = "out") -> dict[str, Any]:
    """The floating arrays in a result, by the expression that reads each."""
    if isinstance(value, tuple | list):
        parts = [_outputs(item, backend, f"{path}[{i}]") for i, item in enumerate(value)]
        return {name: array for part in parts for name, array in part.items()}
    array = as_numpy(backend, value)
    return {path: array} if array.dtype.kind in "fc" else {}


def _entries(outputs: dict[str, Any]) -> dict[str, float]:
    """Every real number of the result, by the expression that reads it."""
    entries: dict[str, float] = {}
    for path, array in outputs.items():
        for index in np.ndindex(array.shape):
            entry = f"{path}{list(index) or ''}"
            if np.iscomplexobj(array):
                entries |= {f"xp.real({entry})": array[index].real, f"xp.imag({entry})": array[index].imag}
            else:
                entries[entry] = array[index]
    return entries


def _weighted(outputs: dict[str, Any], power: str = "") -> str:
    """A sum over the whole result, with weights that differ so that no mix-up of entries cancels."""
    terms = []
    for path, array in outputs.items():
        weights = f"array(np.sqrt(np.arange(1.0, {array.size + 1})).reshape{array.shape or '(())'})"
        part = f"xp.real((1 + 2j) * {path})" if np.iscomplexobj(array) else path
        terms.append(f"xp.sum({weights} * {part}{power})")
    return " + ".join(terms)


def _single_moves(program: Program) -> Iterator[dict[str, Any]]:
    """A unit move of each real coordinate."""
    for name, values in program.arguments.items():
        for index, unit in itertools.product(np.ndindex(values.shape), (1, 1j) if np.iscomplexobj(values) else (1,)):
            move = np.zeros_like(values)
            move[index] = unit
            yield {name: move}


def _joint_move(program: Program) -> dict[str, Any]:
    """A move of every entry, in proportion to it unless it is about 0."""
    random, moves = np.random.RandomState(0), {}
    for name, values in program.arguments.items():
        sizes = np.where(np.abs(values) > FINEST, 10 ** np.floor(np.log10(np.abs(values))), 1.0)
        draws = random.randint(2, 10, values.shape) * random.choice([-1, 1], values.shape)
        moves[name] = np.round(draws * sizes / 10, 12) * (1 + 2j if np.iscomplexobj(values) else 1)
    return moves


def _search(start: _Line, finding: Finding, outputs: dict[str, Any]) -> _Line | None:
    """Find a direction that shows the fault in a sum over the outputs, and then one output that shows it alone."""

    def is_named(move: dict[str, Any]) -> bool:
        return finding.argument in move and (finding.index is None or bool(move[finding.argument][finding.index]))

    moves = sorted(_single_moves(start.program), key=lambda move: not is_named(move))
    named = sum(map(is_named, moves))
    moves.insert(named, _joint_move(start.program))
    # Beside a pole, only a move on the entry's own scale stays in the domain.
    moves += [
        {name: unit * np.abs(start.program.arguments[name]) for name, unit in one.items()} for one in moves[:named]
    ]
    entries = [entry for entry, value in _entries(outputs).items() if np.isfinite(value)]
    entries.sort(key=lambda entry: entry != (finding.output or "").replace("output", "out", 1))  # the named one first
    # Squares are last. They bring in a rule's derivative with respect to its cotangent.
    candidates = itertools.chain(
        ((move, _weighted(outputs)) for move in moves),
        itertools.product(moves[: named + 1], [*entries, _weighted(outputs, " ** 2")]),
    )
    found = _first(replace(start, moves=move, readout=readout) for move, readout in candidates)
    return found and (_first(replace(found, readout=entry) for entry in entries) or found)


def _first(candidates: Iterator[_Line]) -> _Line | None:
    return next(filter(None, map(_measured, itertools.islice(candidates, MAX_ATTEMPTS))), None)


def _evaluator(line: _Line) -> Callable[..., float]:
    names = define(f"{line.code()}\nobserve = lambda: {line.derivative()}", line.framework)
    return lambda expression, **more: eval(SCRIPTS[line.framework].number.format(expression), names | more)


def _measured(line: _Line) -> _Line | None:
    """The line with its numbers, if they differ by far more than the differences' own error."""
    evaluate, order = _evaluator(line), len(line.modes)
    epsilon = max(float(np.finfo(values.dtype).eps) for values in line.program.arguments.values())
    steps = STEPS if epsilon == FLOAT64 else SINGLE_PRECISION_STEPS
    estimates = np.array([_or_nan(evaluate, STENCILS[order], h=step) for step in steps])
    rounding = epsilon * abs(evaluate("along(0.0)")) / np.array(steps[1:]) ** order
    errors = np.nan_to_num(np.abs(np.diff(estimates)) + rounding, nan=np.inf, posinf=np.inf)
    best = int(np.argmin(errors))
    try:
        observed = evaluate("observe()")
    except Exception:  # noqa: BLE001  # the framework cannot take this derivative
        return None
    right, allowed = float(estimates[best + 1]), MARGIN * errors[best] + ROUNDING
    if not np.isfinite(allowed) or abs(observed - right) <= allowed + FINEST * abs(right):
        return None
    return replace(line, step=steps[best + 1], observed=observed, right=right, error=float(errors[best]))


def _or_nan(evaluate: Callable[..., float], expression: str, **more: float) -> float:
    try:
        return evaluate(expression, **more)
    except Exception:  # noqa: BLE001  # the framework refuses a step that leaves the function's domain
        return np.nan


def _wrong_value(start: _Line, finding: Finding, outputs: dict[str, Any]) -> _Line | None:
    if finding.expected_by != "reference" or finding.expected is None or finding.observed is None:
        return None
    wanted = re.sub(r"^(.*)\.(real|imag)$", r"xp.\2(\1)", (finding.output or "").replace("output", "out"))
    if wanted not in _entries(outputs):
        return None
    return replace(start, readout=wanted, observed=finding.observed, right=finding.expected)


def _against_reference(start: _Line, case: Case, outputs: dict[str, Any]) -> _Line | None:
    """The entry of the Jacobian that is furthest, relatively, from the reference."""
    exact = getattr(case.options.reference, "jacobian", None)
    if exact is None:
        return None
    jacobian, measured = exact(*start.program.arguments.values()), []
    for (row, entry), (column, move) in itertools.product(
        enumerate(_entries(outputs)), enumerate(_single_moves(start.program))
    ):
        if np.isfinite(right := float(jacobian[row, column])) and right:
            line = replace(start, moves=move, readout=entry, right=right)
            measured.append(replace(line, observed=_evaluator(line)("observe()")))
    errors = np.nan_to_num([abs(one.observed / one.right - 1) for one in measured], nan=np.inf)
    return measured[int(np.argmax(errors))] if errors.max(initial=0.0) > FINEST else None
