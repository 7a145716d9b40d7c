"""What a check costs, on a custom elementwise rule in float64 and on a small ODE.

    python benchmarks/speed.py [torch] [jax] [autograd] [numpy]

Every figure is a ratio of processor times within this run, on one thread. Exits 1 if a target is missed.
"""

import argparse
import signal
import sys
import time
import traceback
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from targets import Row, report, use_one_core

import gradconform
from gradconform.core.binding.door import guarded
from gradconform.core.numerics.line import Line

MILLION = 1_000_000
SAMPLE_SECONDS = 5e-4


class Rule(NamedTuple):
    """A softplus with custom reverse and forward rules, in one framework."""

    fn: Callable[..., Any]
    array: Callable[..., Any]
    gradient: Callable[..., Any]
    peers: Callable[["Rule"], Iterator[Row]]  # the comparisons with the framework's own checker


def torch_rule() -> Rule:
    import torch
    from torch.autograd import gradcheck, gradgradcheck

    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x.exp().log1p()

        @staticmethod
        def backward(ctx: Any, g: Any) -> Any:
            return g * ctx.saved_tensors[0].sigmoid()

        @staticmethod
        def jvp(ctx: Any, t: Any) -> Any:
            return t * ctx.saved_tensors[0].sigmoid()

    fn = Softplus.apply

    def gradient(x: Any) -> None:
        y = fn(x)
        torch.autograd.grad(y, x, torch.ones_like(y))

    def peers(rule: Rule) -> Iterator[Row]:
        small, medium = rule.array(draw(10)), rule.array(draw(4000))
        both = ratio(checking(fn, small), lambda: gradcheck(fn, small) and gradgradcheck(fn, small))
        yield Row("10 inputs, two orders: check / gradcheck and gradgradcheck", both, 3)
        fast, reverse = partial(gradcheck, fn, medium, fast_mode=True), checking(fn, medium, checks=[])
        yield from with_least_cost("4,000 inputs, reverse mode only: check / fast gradcheck", reverse, fast, 4)
        yield Row("4,000 inputs, default checks: check / fast gradcheck", ratio(checking(fn, medium), fast))
        slow = ratio(partial(gradcheck, fn, medium), checking(fn, medium), rounds=1)
        yield Row("4,000 inputs, default checks: slow gradcheck / check", slow)

    return Rule(fn, lambda values: torch.tensor(values, requires_grad=True), gradient, peers)


def jax_rule() -> Rule:
    import jax
    import jax.numpy as jnp
    from jax.test_util import check_grads

    jax.config.update("jax_enable_x64", True)
    fn = jax.custom_jvp(lambda x: jnp.log1p(jnp.exp(x)))
    fn.defjvp(lambda xs, ts: (fn(*xs), ts[0] * jax.nn.sigmoid(*xs)))

    def gradient(x: Any) -> None:
        y, pullback = jax.vjp(fn, x)
        pullback(jnp.ones_like(y))[0].block_until_ready()

    return Rule(fn, jnp.asarray, gradient, partial(beside_check_grads, lambda x: check_grads(fn, (x,), 2), 2))


def autograd_rule() -> Rule:
    import autograd.numpy as anp
    from autograd import elementwise_grad
    from autograd.extend import defjvp, defvjp, primitive
    from autograd.test_util import check_grads

    fn = primitive(lambda x: np.log1p(np.exp(x)))
    defvjp(fn, lambda y, x: lambda g: g / (1 + anp.exp(-x)))
    defjvp(fn, lambda t, y, x: t / (1 + anp.exp(-x)))
    return Rule(fn, np.array, elementwise_grad(fn), partial(beside_check_grads, check_grads(fn, order=2), 6))


def beside_check_grads(check_grads: Callable[..., Any], target: float, rule: Rule) -> Iterator[Row]:
    x = rule.array(draw(10))
    what = "10 inputs, two orders: check / check_grads"
    yield from with_least_cost(what, checking(rule.fn, x), partial(check_grads, x), target)


def draw(size: int) -> Any:
    return np.random.default_rng(0).standard_normal(size)


def checking(fn: Callable[..., Any], x: Any, **options: Any) -> Callable[[], None]:
    return partial(gradconform.assert_gradients, fn, x, **options)


def seconds(call: Callable[[], Any]) -> float:
    """The mean over as many calls as take a twentieth of a second."""
    count, start = 0, time.process_time()
    while (spent := time.process_time() - start) < 0.05:
        call()
        count += 1
    return spent / count


def ratio(call: Callable[[], Any], other: Callable[[], Any], rounds: int = 5) -> float:
    """The two take turns, so that a busy moment of the machine slows both. Each is warmed up first."""
    call(), other()
    return float(np.median([seconds(call) / seconds(other) for _ in range(rounds)]))


def with_least_cost(what: str, check: Callable[[], Any], other: Callable[[], Any], target: float) -> Iterator[Row]:
    """The ratio, the part of it that the same calls would always cost, and the part that batching could shorten."""
    yield Row(what, figure := ratio(check, other), target)
    yield Row("  of which in the function and the framework", figure * share_within(guarded, check))
    yield Row("  of which in values for finite differences", figure * share_within(Line.__call__, check))


def share_within(part: Callable[..., Any], check: Callable[[], Any]) -> float:
    """The share of a check's time that is spent in calls of this part, from samples of the stack."""
    spent, last = [0.0, 0.0], time.process_time()

    def sample(_: int, frame: Any) -> None:
        nonlocal last
        is_within = any(caller.f_code is part.__code__ for caller, _ in traceback.walk_stack(frame))
        spent[is_within] += time.process_time() - last  # A long operation delays the sample, and counts in full.
        last = time.process_time()

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
    while sum(spent) < 2000 * SAMPLE_SECONDS:
        check()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return spent[True] / sum(spent)


def peak_bytes(call: Callable[[], Any]) -> int:
    """Of NumPy's and Python's allocations, which are gradconform's own. The framework's are not traced."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def elementwise(make: Callable[[], Rule]) -> Iterator[Row]:
    rule = make()
    tenth, large = rule.array(draw(MILLION // 10)), rule.array(draw(MILLION))
    checks = checking(rule.fn, large), checking(rule.fn, tenth)
    gradients = partial(rule.gradient, large), partial(rule.gradient, tenth)
    yield from with_least_cost("1,000,000 inputs: check / one gradient", checks[0], gradients[0], 50)
    yield Row("1,000,000 inputs: calls of the function", gradconform.check(rule.fn, large).calls)
    yield Row("1,000,000 / 100,000 inputs: time of a check", ratio(*checks), 12)
    yield Row("1,000,000 / 100,000 inputs: time of one gradient", ratio(*gradients))
    yield Row("1,000,000 / 100,000 inputs: memory of a check", peak_bytes(checks[0]) / peak_bytes(checks[1]), 12)
    yield from rule.peers(rule)


def ode() -> Iterator[Row]:
    """A damped oscillator's final position, with its gradient from the sensitivity equations."""
    from scipy.integrate import solve_ivp

    def solve(p: Any) -> Any:
        def slope(t: float, state: Any) -> Any:
            rows = state.reshape(2, 3)  # position and velocity, each with its two sensitivities
            return np.concatenate([rows[1], -p @ rows - [0, *rows[:, 0]]])

        return solve_ivp(slope, (0, 3), [1, 0, 0, 0, 0, 0], "DOP853", rtol=1e-12, atol=1e-12).y[:3, -1]

    def check(factors: list[float]) -> Any:
        return gradconform.check(lambda p: solve(p)[0], np.array([2.0, 0.3]), gradient=lambda p: solve(p)[1:] * factors)

    right = check([1, 1])
    yield Row("ODE of two parameters, right gradient: calls", right.calls if right else np.inf)
    for name, factors in {"one entry 2% off": [1, 1.02], "sign flipped": [-1, -1], "one entry zero": [0, 1]}.items():
        wrong = check(factors)
        yield Row(f"ODE of two parameters, {name}: calls", wrong.calls if wrong.status == "fail" else np.inf, 100)


def main() -> int:
    rules = {"torch": torch_rule, "jax": jax_rule, "autograd": autograd_rule}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=[*rules, "numpy"])
    names = parser.parse_args().backends
    use_one_core()
    return max(report(name, ode() if name == "numpy" else elementwise(rules[name])) for name in names)


if __name__ == "__main__":
    sys.exit(main())
