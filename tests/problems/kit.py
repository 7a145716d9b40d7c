"""Custom rules and stopped gradients, spelt the same way on every framework."""

from collections import namedtuple

import numpy as np

from gradconform.run.registry import FRAMEWORKS, is_installed, load_backend

INSTALLED = tuple(filter(is_installed, FRAMEWORKS))
CLEAN, UNDECIDABLE, INNOCENT, NOT_PASS = "clean", "undecidable", "innocent", "not-pass"
UNSUPPORTED = "unsupported"  # the framework lacks an operator or a rule that the problem needs
ERROR = "error"  # the framework itself crashes on the problem
Problem = namedtuple("Problem", "name label frameworks build labels")
PROBLEMS = []


def problem(label, only=INSTALLED, **labels):
    """`labels` has the right verdict on a framework whose own operators are at fault, or avert the fault."""

    def record(build):
        PROBLEMS.append(Problem(build.__name__, label, tuple(filter(is_installed, only)), build, labels))
        return build

    return record


def is_right(label, result):
    statuses = {CLEAN: ["pass"], UNDECIDABLE: ["inconclusive"], INNOCENT: ["pass", "inconclusive"]}
    statuses |= {NOT_PASS: ["fail", "inconclusive"], UNSUPPORTED: ["unsupported"], ERROR: ["error"]}
    if label in statuses:
        return result.status in statuses[label]
    return result.status == "fail" and result.findings[0].kind == label


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def beside_many_kinks(k, square):
    knots, slopes = k.array(normal(100)), k.array(normal(100, seed=1) / 100)
    return lambda x: k.xp.sum(slopes * k.xp.abs(x - knots)) + k.xp.sum(square(x) / 100 + k.xp.sin(x)), (
        np.array([1.1]),
    )


class Kit:
    def __init__(self, framework):
        self.framework = framework
        self.backend = load_backend(framework)
        self.xp = self.backend.xp

    def array(self, values, dtype=None):
        values = np.asarray(values)
        return self.backend.from_numpy(values, dtype or values.dtype.name)

    def numpy(self, array):
        return np.array(self.backend.to_numpy(array))

    def stop(self, x):
        if self.framework == "torch":
            return x.detach()
        if self.framework == "jax":
            import jax

            return jax.lax.stop_gradient(x)
        if self.framework == "autograd":
            from autograd.tracer import getval

            return getval(x)
        return self.xp.stop_gradient(x)

    def rule(self, fn, pull, push=None):
        """`fn(*xs)` with the rules `pull(g, *xs) -> gradients` and `push(tangents, *xs) -> tangent`.

        The forward rule is left out where the framework cannot have both.
        """
        return getattr(self, f"_{self.framework}_rule")(fn, pull, push)

    def _torch_rule(self, fn, pull, push):
        import torch

        class Rule(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *xs):
                ctx.save_for_backward(*xs)
                ctx.save_for_forward(*xs)
                return fn(*xs)

            @staticmethod
            def backward(ctx, g):
                return tuple(pull(g, *ctx.saved_tensors))

        if push:
            Rule.jvp = staticmethod(lambda ctx, *tangents: push(tangents, *ctx.saved_tensors))
        return Rule.apply

    def _jax_rule(self, fn, pull, push):
        import jax

        rule = jax.custom_vjp(lambda *xs: fn(*xs))
        rule.defvjp(lambda *xs: (fn(*xs), xs), lambda xs, g: tuple(pull(g, *xs)))
        return rule

    def _autograd_rule(self, fn, pull, push):
        from autograd.core import defjvp_argnums
        from autograd.extend import defvjp_argnums, primitive

        def pullback(argnums, ans, xs, keywords):
            return lambda g: [gradient for i, gradient in enumerate(pull(g, *xs)) if i in argnums]

        def pushforward(argnums, tangents, ans, xs, keywords):
            given = dict(zip(argnums, tangents, strict=True))
            return push([given.get(i, 0 * x) for i, x in enumerate(xs)], *xs)

        rule = primitive(fn)
        defvjp_argnums(rule, pullback)
        if push:
            defjvp_argnums(rule, pushforward)
        return rule

    def _mlx_rule(self, fn, pull, push):
        def given(arrays):
            return arrays if isinstance(arrays, tuple) else (arrays,)

        rule = self.xp.with_pullback(fn, pull)
        if push:
            rule.jvp(lambda xs, tangents: push(given(tangents), *given(xs)))
        return rule

    def _tensorflow_rule(self, fn, pull, push):
        return self.xp.with_pullback(fn, pull)

    _tinygrad_rule = _tensorflow_rule

    def elementwise(self, fn, slope):
        return self.rule(fn, lambda g, x: [g * slope(x)], lambda tangents, x: tangents[0] * slope(x))
