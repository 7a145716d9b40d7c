"""Time `check` beside each framework's own checker, on a custom elementwise rule in float64.

    python benchmarks/speed.py [torch] [jax] [autograd]

Every figure is a ratio within this run. Exits 1 if a target is missed.
"""

import argparse
import sys
import time
import tracemalloc

import numpy as np

import gradconform

MILLION = 1_000_000


def torch_rule():
    import torch

    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x.exp().log1p()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0].sigmoid()

        @staticmethod
        def jvp(ctx, t):
            return t * ctx.saved_tensors[0].sigmoid()

    def first_order(x):
        torch.autograd.gradcheck(Softplus.apply, x)

    def both_orders(x):
        first_order(x)
        torch.autograd.gradgradcheck(Softplus.apply, x)

    def gradient(x):
        y = Softplus.apply(x)
        torch.autograd.grad(y, x, torch.ones_like(y))

    return Softplus.apply, lambda values: torch.tensor(values, requires_grad=True), gradient, first_order, both_orders


def jax_rule():
    import jax
    import jax.numpy as jnp
    from jax.test_util import check_grads

    jax.config.update("jax_enable_x64", True)
    fn = jax.custom_jvp(lambda x: jnp.log1p(jnp.exp(x)))
    fn.defjvp(lambda xs, ts: (fn(*xs), ts[0] * jax.nn.sigmoid(*xs)))

    def gradient(x):
        y, pullback = jax.vjp(fn, x)
        pullback(jnp.ones_like(y))[0].block_until_ready()

    return fn, jnp.asarray, gradient, lambda x: check_grads(fn, (x,), 1), lambda x: check_grads(fn, (x,), 2)


def autograd_rule():
    import autograd.numpy as anp
    from autograd import elementwise_grad
    from autograd.extend import defjvp, defvjp, primitive
    from autograd.test_util import check_grads

    fn = primitive(lambda x: np.log1p(np.exp(x)))
    defvjp(fn, lambda y, x: lambda g: g / (1 + anp.exp(-x)))
    defjvp(fn, lambda t, y, x: t / (1 + anp.exp(-x)))
    return fn, np.array, elementwise_grad(fn), check_grads(fn, order=1), check_grads(fn, order=2)


def seconds(call, *args, repeats):
    """The best of several runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call(*args)
        times.append(time.perf_counter() - start)
    return min(times[1:] or times)


def draw(size):
    return np.random.default_rng(0).standard_normal(size)


def evaluations(fn, arrays):
    calls = []

    def counted(xs):
        calls.append(None)
        return [fn(x) for x in xs]

    gradconform.assert_gradients(counted, arrays)
    return len(calls)


def peak_bytes(fn, x):
    """NumPy's allocations are traced. The framework's own are bounded from the process's high-water mark."""
    import resource

    import psutil

    before = psutil.Process().memory_info().rss
    tracemalloc.start()
    gradconform.assert_gradients(fn, x)
    traced = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    high_water = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return max(traced, high_water - before)


def measure(rule):
    """Rows of (what, figure, target). The peer's quadratic run comes last, since it would raise the high-water mark."""
    fn, array, gradient, first_order, both_orders = rule()

    def ours(x, repeats):
        return seconds(gradconform.assert_gradients, fn, x, repeats=repeats)

    small, medium, large = array(draw(10)), array(draw(4000)), array(draw(MILLION))
    yield "10 inputs: check / peer at two orders", ours(small, 30) / seconds(both_orders, small, repeats=30), (0, 3)
    yield "1,000,000 inputs: peak memory / bytes in and out", peak_bytes(fn, large) / (16 * MILLION), (0, 100)
    yield "1,000,000 inputs: check / one gradient", ours(large, 2) / seconds(gradient, large, repeats=30), (0, 400)
    yield (
        "4,000 inputs: peer at first order / check",
        seconds(first_order, medium, repeats=1) / ours(medium, 10),
        (100, np.inf),
    )
    counts = [evaluations(fn, [array(draw(size))]) for size in (100, 10_000, MILLION)]
    yield f"evaluations at 100, 10,000 and 1,000,000 inputs {counts}: last / first", counts[-1] / counts[0], (0, 1)
    counts = [evaluations(fn, [array(draw(100) + i / 100) for i in range(count)]) for count in (1, 10, 100)]
    yield f"evaluations for 1, 10 and 100 arrays {counts}: last / first", counts[-1] / counts[0], (0, 2)


def main():
    rules = {"torch": torch_rule, "jax": jax_rule, "autograd": autograd_rule}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frameworks", nargs="*", default=list(rules))
    missed = False
    for name in parser.parse_args().frameworks:
        for what, figure, (low, high) in measure(rules[name]):
            # The targets are set against torch's checker. The others test one random direction, at any size.
            verdict = "" if name != "torch" else "met" if low <= figure <= high else "MISSED"
            missed |= verdict == "MISSED"
            print(f"{name:9}{what:84}{figure:9.3g}  {verdict}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
