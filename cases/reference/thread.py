"""Declaring the cases of one thread."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gradconform.core.contract.case import Builder, Case
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Kind

A = "https://github.com/SciML/SciMLSensitivity.jl/pull/549"
B = "https://github.com/JuliaDiff/ReverseDiff.jl/issues/143"
C = "https://github.com/JuliaDiff/AbstractDifferentiation.jl/pull/70"
D = "https://github.com/SciML/SciMLSensitivity.jl/issues/854"
E = "https://github.com/FluxML/ZygoteRules.jl/issues/6"


class Reproduction(Case):
    """It depends on how one backend runs its code, so naming a framework does not extend to that framework's modes."""

    def allows(self, backend: str) -> bool:
        return backend in (self.backends or ())


@dataclass
class Thread:
    """The decorators record a case and hand back the plain builder."""

    source: str
    cases: list[Case] = field(default_factory=list)

    def conformance(self, name: str, first_at: Any = None, **options: Any) -> Callable[[Builder], Builder]:
        """Correct, portable code, which every backend must pass."""
        return self._declare(Case, name, options, role="conformance", first_at=first_at)

    def reproduction(
        self, name: str, backend: str, kind: Kind, first_at: Any = None, **options: Any
    ) -> Callable[[Builder], Builder]:
        """The thread's failure, planted through one framework's real mechanisms."""
        fields = {"role": "reproduction", "backends": (backend,), "must_find": kind, "first_at": first_at}
        return self._declare(Reproduction, f"{name}/{backend}", options, **fields)

    def _declare(
        self, make: type[Case], name: str, options: dict[str, Any], **fields: Any
    ) -> Callable[[Builder], Builder]:
        def record(build: Builder) -> Builder:
            summary = (inspect.getdoc(build) or "").partition("\n")[0]
            about = {"id": f"reference/{name}", "source": self.source, "summary": summary}
            self.cases.append(make(build=build, options=Options(**options), **{**about, **fields}))
            return build

        return record
