"""The faulty line on torch."""

import math

import numpy as np
import torch
from location_marks import Marked, assert_located, patient
from torch import nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

import gradconform

marked = Marked()


def normal(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).standard_normal(shape))


def stable_softmax(x):
    """A decoy: the result does not depend on the shift."""
    weights = (x - x.max().detach()).exp()
    return weights / weights.sum()


class Square(Function):
    """A decoy: a rule that is right."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


@marked("detach")
def detach_between_innocent_ones():
    def fn(x):
        p = stable_softmax(x)
        scale = x.norm().detach()  # fault
        return stable_softmax(Square.apply(p) * scale)

    return fn, normal(4)


@marked("detach")
def detach_after_two_that_cancel():
    def fn(x):
        y = (x - x.max().detach()).exp().sum().log()
        y = y + x.max().detach()
        return y * x.detach().sin()  # fault

    return fn, normal(4)


@marked("detach")
def first_of_two_lost_paths():
    def fn(x):
        shift = x.max().item()
        mean = (x * x).mean().detach()  # fault
        spread = x.std().detach()
        return (x - mean) / spread + torch.logsumexp(x - shift, 0) + shift

    return fn, normal(5)


@marked("item")
def item_in_a_helper_beside_logging():
    log = []

    def decay(rate, t):
        value = rate.item()  # fault
        return torch.exp(-value * t)

    def fn(rate, t):
        log.append(rate.item())
        return decay(rate, t) + rate

    return fn, normal(), normal(3)


@marked("__float__")
def math_on_a_tensor():
    def fn(x):
        angle = x.sum()
        c = math.cos(angle)  # fault
        return x * c

    return fn, normal(3)


@marked("detach")
def through_numpy():
    def fn(x):
        y = x.tanh()
        values = y.detach().numpy()  # fault
        return x + torch.from_numpy(np.cumsum(values))

    return fn, normal(3)


@marked("tensor")
def rebuilt_from_entries():
    def fn(angle, v):
        c, s = angle.cos(), angle.sin()
        rotation = torch.tensor([[c, -s], [s, c]])  # fault
        return rotation @ v

    return fn, normal(), normal(2)


@marked("Parameter")
def wrapped_in_a_parameter():
    def fn(w, x):
        scaled = w * 2
        weight = nn.Parameter(scaled)  # fault
        return (weight * x).sin()

    return fn, normal(3), normal(3, seed=1)


@marked("gradients off")
def no_grad_after_an_innocent_block():
    def fn(x):
        with torch.no_grad():
            order = x.argsort()
            shift = x.max()
        y = torch.softmax(x - shift, 0)[order]
        with torch.no_grad():
            scale = x.std()  # fault
            scale = scale + 1
        return y / scale.item()

    return fn, normal(4)


@marked("data")
def data_in_a_float32_module():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.last = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)
            self.gain = nn.Parameter(torch.ones(8))

        def forward(self, x):
            hidden = self.norm(self.first(x)).tanh()
            hidden = hidden * self.gain.data  # fault
            return stable_softmax(self.last(hidden))

    torch.manual_seed(0)
    return Net(), normal(5, 3).float()


@marked("detach")
def late_in_a_loop():
    def fn(w, h):
        for step in range(12):
            h = torch.tanh(w @ h) + stable_softmax(h)
            if step == 9:
                h = h.detach()  # fault
        return h

    return fn, normal(2, 2) / 2, normal(2)


@marked("does not see")
def buffer_written_through_data():
    def fn(u):
        du = torch.zeros_like(u)
        for _ in range(3):
            slope = -u * u
            du.data[:] = slope  # fault
            u = u + 0.1 * du
        return u

    return fn, normal(3)


@marked("does not see")
def scaled_in_place_with_gradients_off():
    def fn(x):
        y = x + 1
        with torch.no_grad():
            y *= 3  # fault
        return y.sin()

    return fn, normal(3)


@marked("does not see")
def data_assigned():
    def fn(x):
        y = x + 1
        y.data = y.data.tanh()  # fault
        return y * x

    return fn, normal(3)


@marked("detach_")
def detached_in_place():
    def fn(x):
        y = x.exp()
        y.detach_()  # fault
        return y + x

    return fn, normal(3)


@marked("Slope")
def rule_that_also_writes_a_buffer():
    class Slope(Function):
        @staticmethod
        def forward(ctx, u, out):
            out.copy_(u.sin())
            return 2 * u

        @staticmethod
        def backward(ctx, g):
            return 2 * g, None

    def fn(u):
        out = torch.empty_like(u)
        doubled = Slope.apply(Square.apply(u), out)  # fault
        return doubled + out

    return fn, normal(3)


@marked("Scale")
def rule_that_closes_over_a_tensor():
    def fn(x, gain):
        class Scale(Function):
            @staticmethod
            def forward(ctx, x):
                return x * gain

            @staticmethod
            def backward(ctx, g):
                return g * gain

        y = Scale.apply(Square.apply(x))  # fault
        return Square.apply(y)

    return fn, normal(3), normal(3, seed=1)


@marked("create_graph")
def inner_gradient_without_a_graph():
    def fn(w):
        t = torch.linspace(0, 1, 3, dtype=w.dtype, requires_grad=True)
        u = torch.sin(w * t).sum()
        (slope,) = torch.autograd.grad(u, t, retain_graph=True)  # fault
        return u + slope

    return fn, normal(3)


@marked("Huber")
def rule_wrong_only_late_in_a_loop():
    class Huber(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.where(x.abs() < 1, x * x / 2, x.abs() - 0.5)

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * torch.where(x.abs() < 1, x, 1.0)

    def fn(x):
        total = 0
        for step in range(8):
            error = Square.apply(x) - 0.2 * step
            total = total + Huber.apply(error)  # fault
        return stable_softmax(total)

    return fn, normal(3)


@marked("detach")
def inside_a_checkpoint():
    def block(x):
        y = x.sin()
        return y * y.detach()  # fault

    return lambda x: checkpoint(block, 2 * x, use_reentrant=False), normal(3)


@marked("detach")
def under_vmap_after_an_inner_gradient():
    def entry(v):
        return v * v.detach()  # fault

    return lambda x: torch.vmap(entry)(torch.func.grad(lambda y: y.sin().sum())(x)), normal(3)


@marked("Clip")
def rule_that_clips_a_large_cotangent():
    class Clip(Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, g):
            return g.clamp(-5, 5)

    def fn(x):
        y = Clip.apply(Square.apply(x))  # fault
        return 100 * y

    return fn, normal(3)


@marked("hook")
def hook_that_scales_the_gradient():
    def fn(x):
        y = stable_softmax(x)
        if y.requires_grad:
            y.register_hook(lambda g: g / 2)  # fault
        return y * x

    return fn, normal(3)


@marked("det")
def builtin_after_one_that_is_right_only_on_symmetric_input():
    def fn(a):
        factor = torch.linalg.cholesky(a @ a.T + torch.eye(2))
        volume = torch.linalg.det(a)  # fault
        return factor.sum() + volume

    return fn, torch.tensor([[1.0, 2.0], [2.0, 4.0]], dtype=torch.float64)


@marked("sqrt")
def nan_between_two_that_are_masked():
    def fn(x):
        y = x + x.relu().sqrt()
        root = y.sqrt()  # fault
        z = torch.where(y > 0, 2 * root, y)
        return z + z.relu().sqrt()

    return fn, torch.tensor([1.5, -0.8, 0.4], dtype=torch.float64)


@marked("cholesky_inverse")
def wrong_tangent():
    def fn(x):
        factor = x.tril()
        inverse = torch.cholesky_inverse(factor)  # fault
        return stable_softmax(inverse)

    return fn, torch.tensor([[2.0, 0.0], [0.8, 1.5]], dtype=torch.float64)


@marked("Softplus")
def rule_with_no_curvature():
    class Softplus(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.sigmoid()
            return x.exp().log1p()

        @staticmethod
        def backward(ctx, g):
            return g * ctx.slope

    def fn(x):
        y = Square.apply(stable_softmax(x))
        z = Softplus.apply(y + x)  # fault
        return z.sin()

    return fn, normal(3)


@marked("detach")
def stop_that_only_loses_curvature():
    def fn(x):
        p = stable_softmax(x)
        at = p.detach()  # fault
        return at.sin() + at.cos() * (p - at)

    return fn, normal(3)


@marked.each
def test_the_marked_line_is_found(build, operation, options):
    assert_located(build, operation, options)


def test_a_builtin_checked_directly_is_named_without_a_line():
    (finding,) = gradconform.check(torch.linalg.det, torch.tensor([[1.0, 2.0], [2.0, 4.0]]).double()).findings
    assert (finding.location, finding.operation) == (None, "linalg_det")


def test_torch_is_left_as_it_was():
    fn, x = data_in_a_float32_module()
    state = {name: value.clone() for name, value in fn.state_dict().items()}
    hooked = Function.__mro__[1], torch.Tensor
    before = [dict(vars(cls)) for cls in hooked]
    with patient():
        assert gradconform.check(fn, x).findings[0].location
    assert [dict(vars(cls)) for cls in hooked] == before
    assert not torch.overrides.has_torch_function((x,))
    assert all(torch.equal(value, state[name]) for name, value in fn.state_dict().items())


def test_a_rule_is_found_through_an_apply_that_was_looked_up_earlier_and_that_is_left_as_it_was():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, gradient: gradient)

    twice = before = Twice.apply
    for fn in (twice, lambda x: twice(x.sin())):
        assert gradconform.check(fn, torch.ones(2, dtype=torch.float64)).findings[0].operation.startswith("Twice")
    assert (twice is before, twice == Twice.apply) == (True, True)
