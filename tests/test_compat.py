"""The stand-ins keep the contracts of the original checkers, and see what those miss."""

import inspect
import subprocess
import sys

import autograd.numpy as anp
import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
import torch
from autograd.extend import defjvp, defvjp, primitive
from torch.autograd.gradcheck import GradcheckError

from gradconform.compat import allowing, autograd_check_grads, check_grads, gradcheck, gradgradcheck


def variable(*shape):
    return torch.linspace(0.2, 1.3, int(np.prod(shape)), dtype=torch.float64).reshape(shape).requires_grad_()


def sine(backward=lambda x, g: g * x.cos(), tangent=1.0):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            return backward(ctx.saved_tensors[0], g)

        @staticmethod
        def jvp(ctx, t):
            return tangent * t * ctx.saved_tensors[0].cos()

    return Sine.apply


def jax_sine(factor):
    fn = jax.custom_jvp(lambda x: jnp.sin(x))
    fn.defjvp(lambda xs, ts: (fn(xs[0]), factor * jnp.cos(xs[0]) * ts[0]))
    return fn


def autograd_sine(reverse=1.0, forward=1.0):
    fn = primitive(lambda x: np.sin(x))
    defvjp(fn, lambda y, x: lambda g: reverse * g * anp.cos(x))
    defjvp(fn, lambda t, y, x: forward * t * anp.cos(x))
    return fn


@pytest.mark.parametrize(
    ("ours", "original"),
    [
        (gradcheck, torch.autograd.gradcheck),
        (gradgradcheck, torch.autograd.gradgradcheck),
        (check_grads, jax.test_util.check_grads),
    ],
)
def test_the_signatures_are_the_originals(ours, original):
    def described(fn):
        return [(one.name, one.kind, one.default) for one in inspect.signature(fn).parameters.values()]

    assert described(ours) == described(original)


def test_importing_imports_no_framework():
    program = "import sys, gradconform.compat; assert not {'torch', 'jax', 'autograd'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_return_value_and_the_exception_are_torchs():
    wrong = sine(lambda x, g: g * x.sin())
    assert gradcheck(sine(), variable(3)) is True
    assert gradcheck(wrong, variable(3), raise_exception=False) is False
    with pytest.raises(GradcheckError, match=r"(?s)wrong-gradient.*Jacobian mismatch"):
        gradcheck(wrong, variable(3))


def test_a_gradient_below_atol_is_caught():
    def fn(x, rate):
        return x + 1e-7 * rate.detach()

    inputs = variable(3), variable(3)
    assert torch.autograd.gradcheck(fn, inputs)
    with pytest.raises(GradcheckError, match=r"(?s)zeroed-gradient  rate.*original checker passes this.*allowing"):
        gradcheck(fn, inputs)


def test_one_wrong_entry_is_caught_in_fast_mode():
    factors = torch.where(torch.arange(2000) == 1234, 1.5, 1.0)
    fn = sine(lambda x, g: g * x.cos() * factors)
    assert torch.autograd.gradcheck(fn, variable(2000), fast_mode=True)
    with pytest.raises(GradcheckError, match=r"\[1234\]"):
        gradcheck(fn, variable(2000), fast_mode=True)


def test_a_wrong_tangent_of_a_large_float32_output_is_caught():
    x = jnp.linspace(0, 1, 5000)
    jax.test_util.check_grads(jax_sine(2.0), (x,), 1, modes=["fwd"])
    check_grads(jax_sine(1.0), (x,), 1, modes=["fwd"])
    with pytest.raises(AssertionError, match="original checker passes this"):
        check_grads(jax_sine(2.0), (x,), 1, modes=["fwd"])


def test_an_error_can_be_allowed():
    rough = sine(lambda x, g: g * x.cos() * 1.0002)
    assert not gradcheck(rough, variable(3), raise_exception=False)
    with allowing(accuracy=1e-3):
        assert gradcheck(rough, variable(3))
    assert not gradcheck(rough, variable(3), raise_exception=False)


def test_a_false_alarm_of_the_original_is_not_raised():
    x = torch.tensor([1e-7, 0.5], dtype=torch.float64, requires_grad=True)
    assert not torch.autograd.gradcheck(torch.log, x, raise_exception=False)
    assert gradcheck(torch.log, x)
    check_grads(jnp.log, (jnp.array([1e-5, 0.5]),), 1)
    autograd_check_grads(anp.log, order=1)(np.array([1e-6, 0.5]))


def test_only_inputs_and_outputs_that_require_a_gradient_count():
    layer = torch.nn.Linear(3, 3, dtype=torch.float64)
    layer.weight.register_hook(lambda gradient: 2 * gradient)

    def fn(x, constant, count):
        return layer(x) * constant.detach() * count, x.detach() ** 2, x.argmax()

    assert gradcheck(fn, (variable(3), variable(3).detach(), 2))
    assert not gradcheck(lambda x: x.detach() ** 2, variable(3), raise_exception=False)


def test_only_the_modes_that_are_asked_for_count():
    x, wrong_backward = variable(3), sine(lambda x, g: g)
    assert gradcheck(sine(tangent=1.0001), x)
    assert not gradcheck(sine(tangent=1.0001), x, check_forward_ad=True, raise_exception=False)
    assert gradcheck(wrong_backward, x, check_forward_ad=True, check_backward_ad=False)
    autograd_check_grads(autograd_sine(forward=2.0), modes=["rev"])(0.3)
    autograd_check_grads(autograd_sine(reverse=2.0), modes=["fwd"])(0.3)
    with pytest.raises(AssertionError, match="wrong-tangent"):
        autograd_check_grads(autograd_sine(forward=2.0))(0.3)


def test_a_forward_fault_is_found_whatever_reverse_mode_does():
    x = variable(3)
    both_wrong = sine(lambda x, g: g, tangent=1.0001)
    assert not gradcheck(both_wrong, x, check_forward_ad=True, check_backward_ad=False, raise_exception=False)


def test_only_the_orders_that_are_asked_for_count():
    x, flat = variable(3), sine(lambda x, g: g * x.detach().cos())
    assert gradcheck(flat, x)
    assert gradgradcheck(sine(lambda x, g: 2 * g * x.cos()), x)
    assert gradgradcheck(torch.sin, x, torch.ones(3, dtype=torch.float64), check_fwd_over_rev=True)
    with pytest.raises(GradcheckError, match="wrong-second-order"):
        gradgradcheck(flat, x)


def test_the_original_decides_an_order_above_two():
    def fn(x):
        fixed = jax.lax.stop_gradient(x)
        return jnp.exp(fixed) * (1 + (x - fixed) + (x - fixed) ** 2 / 2)

    check_grads(jnp.sin, (0.3,), 3, modes=["rev"])
    with pytest.raises(AssertionError, match="VJP of VJP"):
        check_grads(fn, (0.3,), 3, modes=["rev"])


def test_the_originals_other_tests_still_apply():
    class Strict(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x

        @staticmethod
        def backward(ctx, g):
            if g is None:
                raise RuntimeError("no cotangent")
            return 2 * g

    assert gradcheck(Strict.apply, variable(3), check_undefined_grad=False)
    with pytest.warns(UserWarning, match="undefined"), pytest.raises(GradcheckError, match="undefined output grads"):
        gradcheck(Strict.apply, variable(3))
    with pytest.raises(ValueError, match="at least one input"):
        gradcheck(torch.sin, variable(3).detach())
    assert gradcheck(lambda x: x[:0], variable(3))


def test_nondet_tol_is_kept():
    noisy = sine(lambda x, g: g * (x.cos() + 1e-6 * torch.rand_like(x)))
    assert gradcheck(noisy, variable(3), nondet_tol=1e-5)
    assert not gradcheck(noisy, variable(3), raise_exception=False)
    assert not gradcheck(sine(lambda x, g: g * x.cos() * 1.0002), variable(3), nondet_tol=1e-5, raise_exception=False)


@pytest.mark.parametrize(("factor", "passes"), [(1.0, True), (2.0, False)])
def test_an_input_that_the_function_takes_from_its_closure_is_checked(factor, passes):
    weight, fn = variable(3), sine(lambda x, g: factor * g * x.cos())
    assert gradcheck(lambda _: fn(weight), weight, raise_exception=False) is passes


@pytest.mark.parametrize(
    "call",
    [
        lambda fn: gradcheck(fn, variable(3), raise_exception=False),
        lambda fn: gradgradcheck(fn, variable(3), raise_exception=False),
        lambda fn: check_grads(fn, (0.3,), 1),
        lambda fn: autograd_check_grads(fn)(0.3),
    ],
)
def test_the_functions_own_exception_passes_through(call):
    with pytest.raises(KeyError, match="mine"):
        call(lambda x: {}["mine"])


def test_autograds_argnum_keywords_and_floats_are_kept():
    def fn(x, y, *, power):
        return x**power * autograd_sine(reverse=1.0001)(y)

    autograd_check_grads(fn, 0, ["rev"])(np.ones(2), 0.3, power=2)
    with pytest.raises(AssertionError, match="wrong-gradient  y"):
        autograd_check_grads(fn, (0, 1), ["rev"])(np.ones(2), 0.3, power=2)


@pytest.mark.parametrize("checker", [gradcheck, gradgradcheck])
def test_an_empty_input_or_output_beside_others(checker):
    x, empty = (torch.linspace(0.3, 1, size, dtype=torch.float64).requires_grad_() for size in (3, 0))
    assert checker(lambda x, empty: x.sin() + empty.sum(), (x, empty))
    assert checker(lambda x: (x.sin(), x[:0].sin()), (x,))
    assert not checker(lambda x, empty: x.sin() * x.detach() + empty.sum(), (x, empty), raise_exception=False)


def test_a_mismatch_finer_than_the_resolution_stands():
    x, tight = variable(3), {"atol": 0, "rtol": 1e-9, "raise_exception": False}
    assert gradcheck(sine(), x, **tight)
    assert gradcheck(sine(), x, eps=0.01, **tight)
    assert not gradcheck(sine(lambda x, g: g * x.cos() * (1 + 1e-7)), x, **tight)
    with jax.enable_x64(True):
        check_grads(jax_sine(1.0), (jnp.array([0.3, 1.1]),), 1, atol=0.0, rtol=1e-9, eps=0.01)
        with pytest.raises(AssertionError, match="tangent"):
            check_grads(jax_sine(1 + 1e-7), (jnp.array([0.3, 1.1]),), 1, atol=0.0, rtol=1e-9)


def test_a_rule_that_is_wrong_only_for_the_originals_own_cotangents_stays_red():
    def for_one_entry(x, g):
        return g * x.cos() * (2 if g.count_nonzero() == 1 and g.sum() == 1 else 1)

    assert not gradcheck(sine(for_one_entry), variable(40), raise_exception=False)


def test_a_false_alarm_in_float32_or_in_a_second_derivative_turns_green():
    assert gradcheck(torch.sin, variable(3).detach().float().requires_grad_())
    check_grads(lambda x: jnp.sin(300 * x), (jnp.array([0.003, 0.011]),), 2)
