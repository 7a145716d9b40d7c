"""What a call of a framework's checker asks, and gradconform's answer to just that."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradconform.compat import dispute
from gradconform.compat.dispute import Terms
from gradconform.core.binding.arguments import argument_names
from gradconform.core.contract.case import Case
from gradconform.core.contract.errors import UsageError
from gradconform.core.contract.evidence import Blocking, Claim, Derivative, Mode, amended
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Result
from gradconform.run.registry import load_backend
from gradconform.run.runner import run_case

MODES: dict[str, Mode] = {"rev": "reverse", "fwd": "forward"}
HIGHEST_ORDER = 2


@dataclass(frozen=True, kw_only=True)
class Question:
    backend: str
    fn: Callable[..., Any]  # of the differentiated arguments alone
    args: tuple[Any, ...]
    modes: Sequence[str]  # as the checkers spell them: "rev", "fwd"
    order: int = 1
    checks: tuple[str, ...] = ()  # beside those of the modes
    obstacle: str = ""  # why gradconform cannot answer it
    is_about_gradient: bool = False  # `fn` is a first derivative

    def answer(self, seed: int, accuracy: float) -> Result:
        """It passes only if all that is asked is confirmed, and fails only for a fault in what is asked."""
        modes, pairs, options = self._modes, self._pairs, self._options(accuracy)
        if self.obstacle or not modes:
            return self._undecided(self.obstacle or "The call asks for no mode that gradconform can check.")
        try:
            result = self._run(replace(options, is_forward_only="reverse" not in modes), seed)
            if result and pairs and "reverse" not in modes:
                result = self._run(options, seed)  # Second order is checked only after reverse mode.
                if result.findings and result.findings[0].kind != "wrong-second-order":
                    return self._undecided(
                        "The second order cannot be checked, because the reverse-mode gradient is wrong."
                    )
        except UsageError as error:
            return self._undecided(str(error))
        if result.status == "error":
            return replace(self._undecided(f"A call raised {result.reason}"), traceback=result.traceback, seed=seed)
        if result.status == "fail":
            return self._reworded(result)
        missing = [name for name in map(str, (*modes, *pairs)) if name not in result.checked]
        gaps = [f"{name} is not checked: {result.not_checked.get(name, 'it was not reached')}" for name in missing]
        gaps += [f'gradconform has no mode "{mode}".' for mode in self.modes if mode not in MODES]
        gaps += [f"gradconform checks no order above {HIGHEST_ORDER}."] * (self.order > HIGHEST_ORDER)
        return doubted(result, gaps[0]) if result and gaps else result

    def doubt(self, terms: Terms, seed: int, accuracy: float) -> str:
        """After a pass: why all that is asked is not confirmed on the original's terms, if it is not."""
        options = replace(self._options(accuracy), is_forward_only="reverse" not in self._modes and not self._pairs)
        derivatives = [*map(Derivative, self._modes), *self._pairs]
        return dispute.doubt(self._case(options), load_backend(self.backend), seed, derivatives, terms)

    @property
    def _modes(self) -> list[Mode]:
        return [MODES[mode] for mode in self.modes if mode in MODES]

    @property
    def _pairs(self) -> list[Derivative]:
        return [Derivative(outer, inner) for inner in self._modes for outer in self._modes if self.order > 1]

    def _options(self, accuracy: float) -> Options:
        return Options(
            checks=(*self.checks, *["forward"] * ("forward" in self._modes), *["second-order"] * bool(self._pairs)),
            all_modes="forward" in self._modes,
            pairs=tuple(map(str, self._pairs)),
            accuracy=accuracy,
            is_about_arguments=True,
            symmetric=(),
            opens_wrappers=False,
            progress=False,
        )

    def _case(self, options: Options) -> Case:
        return Case(id="", build=lambda: (self.fn, self.args), options=options, rebuilds=False)

    def _run(self, options: Options, seed: int) -> Result:
        return run_case(self._case(options), self.backend, seed)

    def _reworded(self, result: Result) -> Result:
        findings = tuple(replace(finding, advice="") for finding in result.findings)  # It names options of `check`.
        if self.is_about_gradient:
            prefix = "With the function's gradient taken as the output: "
            findings = tuple(replace(one, kind="wrong-second-order", message=prefix + one.message) for one in findings)
        return replace(result, findings=findings)

    def _undecided(self, reason: str) -> Result:
        version = load_backend(self.backend).version
        return Result(status="inconclusive", reason=reason, backend=self.backend, version=version)


def doubted(result: Result, reason: str) -> Result:
    """A pass, where the checker's call asks for more than that confirms."""
    return amended(result, [Blocking(Claim("the checker's question"), reason)])


def with_names(fn: Callable[..., Any], original: Callable[..., Any], count: int, positions: Sequence[int]) -> Any:
    """`fn`, whose arguments are those at these positions among the original's `count`, under their names there."""
    names = argument_names(original, count)
    names = [names[i] if names[i].isidentifier() else f"input{i}" for i in positions]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in dict.fromkeys(names)]
    vars(fn)["__signature__"] = inspect.Signature(parameters)
    return fn
