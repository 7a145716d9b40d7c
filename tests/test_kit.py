"""The self-test passes the built-in backends, and names the fault in each broken one."""

import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import autograd.numpy as anp
import numpy as np
import pytest
from autograd.tracer import getval, isbox

from gradconform import UsageError, check
from gradconform.backends.autograd.adapter import Autograd
from gradconform.backends.autograd.namespace import AutogradNamespace
from gradconform.backends.namespace import EmulatedBuffer
from gradconform.kit import Backend, Node, Unsupported, self_test

NO_SECOND_ORDER = {f"{outer}-over-{inner}" for outer in ("reverse", "forward") for inner in ("reverse", "forward")}
LACKING = {
    "autograd": {"vmap"},
    "autograd-tape": {"vmap"},
    "torch": set(),
    "torch-func": set(),
    "torch-trace": set(),
    "torch-compile": {"forward", "complex forward", "vmap", *NO_SECOND_ORDER},
    "jax": {"assign"},
    "jax-jit": {"assign"},
}


@pytest.mark.parametrize("name", LACKING)
def test_built_in_backend_passes_and_lacks_only_what_is_documented(name):
    pytest.importorskip(name.partition("-")[0])
    assert set(self_test(name)) == LACKING[name]


def with_pullback(wrap):
    def vjp(self, fn, xs):
        ys, pullback = Autograd.vjp(self, fn, xs)
        return ys, wrap(pullback)

    return {"vjp": vjp}


def once(pullback):
    left = [pullback]
    return lambda cotangents: left.pop()(cotangents)


def accumulating(pullback):
    seen = []

    def pull(cotangents):
        seen.append(pullback(cotangents))
        return tuple(map(sum, zip(*seen, strict=True)))

    return pull


def latest_tape(pullback, tapes=[]):  # noqa: B006
    tapes.append(pullback)
    return lambda cotangents: tapes[-1](cotangents)


def none_for_zero(pullback):
    return lambda cotangents: tuple(g if anp.any(g != 0) else None for g in pullback(cotangents))


def other_convention(pullback):
    return lambda cotangents: tuple(map(anp.conj, pullback(tuple(map(anp.conj, cotangents)))))


def detached(pullback):
    return lambda cotangents: tuple(map(Autograd().to_numpy, pullback(cotangents)))


def replaying(self, fn, xs):
    return lambda *_: fn(*xs)


def interning(self, fn, xs):
    """Takes two equal scalars for one."""
    if len(xs) != 2 or np.ndim(xs[0]) or np.ndim(xs[1]) or xs[0] != xs[1]:
        return Autograd.vjp(self, fn, xs)
    ys, pullback = Autograd.vjp(self, lambda x: fn(x, x), xs[:1])
    return ys, lambda cotangents: pullback(cotangents) * 2


def skipping_stopped_outputs(self, fn, xs):
    """Hands the first cotangent to the first output that is traced."""
    is_stopped = []

    def noting(*arrays):
        ys = fn(*arrays)
        is_stopped.append(not isbox(ys[0]))
        return ys

    ys, pullback = Autograd.vjp(self, noting, xs)
    return ys, lambda cotangents: pullback(cotangents[::-1] if is_stopped[0] else cotangents)


def raising(error):
    def method(*_):
        raise error

    return method


def namespace(**names):
    return {"xp": type("Changed", (AutogradNamespace,), names)(anp)}


class ForgetfulBuffer(EmulatedBuffer):
    def __setitem__(self, index, value):
        super().__setitem__(index, Autograd().to_numpy(value))


def leaky_seed():
    state = [b""]
    return {
        "seed": lambda self, seed: state.append(bytes([seed])),
        "random_state": lambda self: state[-1],
        "session": lambda self: nullcontext(),
    }


BROKEN = [
    ("name", {"name": ""}),
    ("ownership", {"owns": lambda self, value: True}),
    ("round trip", {"from_numpy": lambda self, values, dtype, like=None: values.astype("float32").astype(dtype)}),
    ("own memory", {"from_numpy": lambda self, values, dtype, like=None: np.asarray(values, dtype)}),
    ("float32", {"from_numpy": lambda self, values, dtype, like=None: values.copy()}),
    ("assign", {"assign": lambda self, array, values: None}),
    ("ordinary errors", {"is_gap": lambda self, error: True}),
    ("random state", leaky_seed()),
    ("reverse", with_pullback(lambda pull: lambda cotangents: pull(cotangents)[::-1])),
    ("reverse", {"vjp": raising(Unsupported("no reverse mode"))}),
    ("pullback reuse", with_pullback(once)),
    ("pullback reuse", with_pullback(accumulating)),
    ("two live pullbacks", with_pullback(latest_tape)),
    ("loose ends", with_pullback(none_for_zero)),
    ("scalars", with_pullback(lambda pull: lambda cotangents: tuple(map(anp.atleast_1d, pull(cotangents))))),
    ("traced arrays", {"owns": lambda self, value: isinstance(value, np.ndarray)}),
    ("exceptions", {"vjp": lambda self, fn, xs: (xs, lambda cotangents: cotangents)}),
    ("prepare", {"prepare": replaying}),
    ("complex reverse", with_pullback(other_convention)),
    ("forward", {"jvp": lambda self, fn, xs, tangents: (fn(*xs), tangents)}),
    ("forward", {"jvp": raising(NotImplementedError())}),
    ("complex forward", {"jvp": lambda self, fn, xs, ts: Autograd.jvp(self, fn, xs, tuple(map(anp.conj, ts)))}),
    ("reverse-over-reverse", with_pullback(detached)),
    ("vmap", {"vmap": lambda self, fn: fn}),
    ("xp.concat", namespace(concat=staticmethod(anp.stack))),
    ("xp.zeros", namespace(zeros=staticmethod(lambda shape: np.zeros(shape, "float32")))),
    ("xp.loop", namespace(loop=lambda self, step, count: AutogradNamespace.loop(self, step, count - 1))),
    ("xp.buffer", namespace(buffer=lambda self, initial: ForgetfulBuffer(self, initial))),
    ("xp.with_pullback", namespace(with_pullback=lambda self, forward, pullback: forward)),
    ("equal scalars", {"vjp": interning}),
    ("stopped output", {"vjp": skipping_stopped_outputs, **namespace(stop_gradient=staticmethod(getval))}),
    ("complex64", with_pullback(other_convention)),
    ("whole case", namespace(sin=staticmethod(lambda x: np.sin(Autograd().to_numpy(x))))),
]


@pytest.mark.parametrize(("probe", "changes"), BROKEN, ids=[probe for probe, _ in BROKEN])
def test_broken_adapter_is_named_by_its_probe(probe, changes):
    with pytest.raises(AssertionError, match=f"\n  {probe}: "):
        self_test(type("Broken", (Autograd,), changes)())


class Layer:
    def __init__(self):
        self.weights, self.frozen = {"w": np.full(2, 0.5), "b": np.zeros(2)}, ["b"]

    def __call__(self, x):
        return anp.sin(x * self.weights["w"] + self.weights["b"])


def expanding(**changes):
    """An adapter with the manual's own `expand`, and these fields of its node changed."""
    manual = (Path(__file__).parents[1] / "docs" / "writing-a-backend.md").read_text("utf-8")
    exec(re.search(r"```python\n(def expand.*?)```", manual, re.DOTALL)[1], names := {"Layer": Layer, "Node": Node})

    def expand(self, value):
        node = names["expand"](self, value)
        return node and replace(node, **changes)

    return type("Expanding", (Autograd,), {"expand": expand})()


def test_the_manuals_expand_passes_and_gets_weights_checked():
    assert set(self_test(expanding(), model=Layer())) == {"vmap"}
    assert check(Layer(), np.ones(2), backend=expanding()).resolution.keys() == {"w", "x"}


@pytest.mark.parametrize(
    ("adapter", "fault"),
    [
        (Autograd(), "must open a Layer"),
        (expanding(restore=None), "needs a restore"),
        (expanding(rebuild=lambda children: Layer()), "holds the new children"),
        (expanding(labels=[".w", ".w"]), "a label of its own"),
        (expanding(fixed=frozenset({".w", ".b"})), "not fixed"),
    ],
)
def test_a_broken_expand_is_named(adapter, fault):
    with pytest.raises(AssertionError, match=f"expand: .*{fault}"):
        self_test(adapter, model=Layer())


def test_optional_features_may_be_left_out():
    changes = {"jvp": Backend.jvp, "assign": Backend.assign, "nested": raising(Unsupported("first order only"))}
    lacking = self_test(type("Small", (Autograd,), changes)())
    assert set(lacking) == {"forward", "complex forward", "assign", "vmap", *NO_SECOND_ORDER}
    assert lacking["reverse-over-reverse"] == "first order only"


@pytest.mark.parametrize("backend", ["no-such-backend", "no_such_module:Adapter", Autograd, None])
def test_what_is_no_backend_is_a_usage_error(backend):
    with pytest.raises(UsageError):
        self_test(backend)
