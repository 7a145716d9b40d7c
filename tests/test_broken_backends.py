"""One deliberately broken backend for each fault. The real conformance cases must expose every one."""

import numpy as np
import pytest
from autograd.tracer import getval

from gradconform.backends.autograd.adapter import Autograd
from gradconform.cases import reference
from gradconform.run.runner import run_case

CASES = {case.id: case for case in reference.cases()}
NAMES = ["lotka-volterra/wrapped-t1", "mutable-cell/jacobian", "tape-replay/broadcast", "power-loop", "neural-sde"]


class SpoilsGradients(Autograd):
    def vjp(self, fn, xs):
        ys, pullback = super().vjp(fn, xs)
        return ys, lambda cotangents: tuple(map(self.spoil, pullback(cotangents)))


class Zeroes(SpoilsGradients):
    def spoil(self, gradient):
        return 0 * gradient


class Inflates(SpoilsGradients):
    def spoil(self, gradient):
        return 1.0001 * gradient


class Overflows(SpoilsGradients):
    def spoil(self, gradient):
        return gradient * np.nan


class ForgetsCurvature(SpoilsGradients):
    def spoil(self, gradient):
        return getval(gradient)


class FlipsTangents(Autograd):
    def jvp(self, fn, xs, tangents):
        return super().jvp(fn, xs, tuple(-tangent for tangent in tangents))


class ShiftsValues(Autograd):
    def vjp(self, fn, xs):
        ys, pullback = super().vjp(fn, xs)
        return tuple(y + 1e-3 for y in ys), pullback


class ReplaysTheRecordedValue(Autograd):
    def prepare(self, fn, xs):
        recorded = fn(*xs)
        return lambda *arrays: tuple(old + (y - getval(y)) for old, y in zip(recorded, fn(*arrays), strict=True))


class KeepsOneTape(Autograd):
    def vjp(self, fn, xs):
        ys, self.latest = super().vjp(fn, xs)
        return ys, lambda cotangents: self.latest(cotangents)


class ClearsTheTape(Autograd):
    def vjp(self, fn, xs):
        ys, pullback = super().vjp(fn, xs)
        weights = iter([1.0])

        def once(cotangents):
            weight = next(weights, 0.0)
            return tuple(weight * gradient for gradient in pullback(cotangents))

        return ys, once


class ReusesCotangents(Autograd):
    def vjp(self, fn, xs):
        ys, pullback = super().vjp(fn, xs)

        def destructive(cotangents):
            gradients = pullback(tuple(cotangent * 1 for cotangent in cotangents))
            cotangents[0][...] = 0
            return gradients

        return ys, destructive


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("backend", "kind"),
    [
        (Zeroes, "zeroed-gradient"),
        (Inflates, "wrong-gradient"),
        (Overflows, "nonfinite-gradient"),
        (ForgetsCurvature, "wrong-second-order"),
        (FlipsTangents, "wrong-tangent"),
        (ShiftsValues, "wrong-value"),
        (ReplaysTheRecordedValue, "stale-value"),
        (KeepsOneTape, "cache-leak"),
        (ClearsTheTape, "cache-leak"),
        (ReusesCotangents, "input-mutated"),
    ],
)
def test_a_real_case_exposes_the_fault(backend, kind, name):
    result = run_case(CASES[f"reference/{name}"], backend())
    assert result.status == "fail"
    assert result.findings[0].kind == kind
