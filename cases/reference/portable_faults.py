"""Failures of threads A, B and D, planted through `xp.with_pullback` for the frameworks that have no native ones."""

import inspect
from collections.abc import Callable
from typing import Any

from gradconform.cases.reference import thread
from gradconform.cases.reference.diagonal_noise import DW, Y, large_noise
from gradconform.cases.reference.lost_buffer import TIME
from gradconform.cases.reference.lotka_volterra import PULLBACKS, U0, P, rhs
from gradconform.cases.reference.native import FRAMEWORKS
from gradconform.cases.reference.noise_rules import single_vjp
from gradconform.cases.reference.tape_replay import PRODUCT, RECORDED, REPLAYED
from gradconform.core.contract.case import Builder, Built, Case
from gradconform.core.contract.options import Options
from gradconform.core.contract.results import Kind
from gradconform.core.protocols.arrays import Array

CASES: list[Case] = []


class PortableFault(Case):
    def allows(self, backend: str) -> bool:
        return backend.partition("-")[0] not in FRAMEWORKS and super().allows(backend)


def _planted(name: str, source: str, kind: Kind, first_at: Any = None, **options: Any) -> Callable[[Builder], Builder]:
    def record(build: Builder) -> Builder:
        about: dict[str, Any] = {"source": source, "summary": inspect.getdoc(build), "first_at": first_at}
        case_id = f"reference/{name}/portable"
        CASES.append(
            PortableFault(
                id=case_id, build=build, options=Options(**options), role="reproduction", must_find=kind, **about
            )
        )
        return build

    return record


@_planted("lost-buffer", thread.A, "zeroed-gradient", reference=PULLBACKS[TIME])
def lost_buffer(xp: Any) -> Built:
    """A wrapper with a rule of its own passes on nothing of what is written to its buffer."""
    return xp.with_pullback(lambda u, p: xp.stack(_written(u, p)), lambda _, u, p: (0 * u, 0 * p)), (U0, P)


def _written(u: Array, p: Array) -> list[Array]:
    rhs(du := [None, None], u, p, TIME)
    return du


@_planted("stale-side-buffer", thread.B, "stale-value", first_at=RECORDED, reference=PRODUCT)
def stale_side_buffer(xp: Any) -> Built:
    """The value is read from a buffer that only the first call fills."""
    buffer: dict[str, Array] = {}
    with_slope = xp.with_pullback(lambda du: 0 * du, lambda cotangent, du: (cotangent,))

    def slope(u: Array, p: Array) -> Array:
        return buffer.setdefault("du", p * u) + with_slope(p * u)

    return slope, REPLAYED


@_planted("noise-rule-without-increment", thread.D, "wrong-gradient")
def without_increment(xp: Any) -> Built:
    """The single VJP of the noise term, with dW left out of the cotangent."""
    dw = xp.asarray(DW)
    return xp.with_pullback(lambda u, p: large_noise(u, p) * dw, lambda *given: single_vjp(xp, *given)), (Y, P)
