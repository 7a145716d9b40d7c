"""The function gets what the caller's arrays have beside their values, and nothing trainable goes unjudged."""

import dataclasses
from collections import deque
from functools import partial

import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from rules import assert_only_the_fault_is_reported, exp_rule, faults, randn, rule
from torch import nn

from gradconform import Reference, UsageError, check

TABLE = {}
fault = partial(faults, TABLE)


def doubled_if(is_right, condition):
    return exp_rule(lambda g, x: g * x.exp().conj() * (2 if condition(x) and not is_right else 1))


def product(is_right, condition):
    def gradients(ctx, g):
        x, y = ctx.saved_tensors
        return g * y, g * x * (is_right or not condition(x, y))

    return rule(lambda ctx, x, y: x * y, gradients)


def in_one_storage(x, y):
    return x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()


@fault("wrong-gradient")
def one_array_twice(is_right):
    return product(is_right, in_one_storage), (x := randn(3), x)


@fault("zeroed-gradient")
def halves_of_one_array(is_right):
    return product(is_right, in_one_storage), randn(3, 4).chunk(2, -1)


@fault("zeroed-gradient")
def shifted_windows(is_right):
    return product(is_right, in_one_storage), ((x := randn(5))[1:], x[:-1])


@fault("wrong-gradient")
def array_and_its_transpose(is_right):
    return product(is_right, in_one_storage), (x := randn(3, 3), x.T)


@fault("wrong-gradient")
def unaligned_start(is_right):
    return doubled_if(is_right, lambda x: x.storage_offset() % 4), (randn(300_000)[200_001:200_006],)


@fault("wrong-gradient")
def broadcast_input(is_right):
    return doubled_if(is_right, lambda x: 0 in x.stride()), (randn(3).expand(2, 3),)


@fault("wrong-gradient")
def lazily_conjugated_input(is_right):
    return doubled_if(is_right, torch.Tensor.is_conj), (randn(3, dtype=torch.complex128).conj(),)


@fault("wrong-gradient")
def path_for_parameters(is_right):
    def fn(x):
        return (doubled_if(is_right, lambda x: True) if isinstance(x, nn.Parameter) else torch.exp)(x)

    return fn, (nn.Parameter(randn(3)),)


@fault("wrong-gradient")
def path_for_tagged_tensors(is_right):
    def fn(x):
        return (doubled_if(is_right, lambda x: True) if hasattr(x, "is_sharded") else torch.exp)(x)

    (x := randn(3)).is_sharded = True
    return fn, (x,)


@fault("wrong-gradient", "caller's own")
def registry_by_identity(is_right):
    ids = {id(x := randn(3).requires_grad_())}
    return lambda x: (doubled_if(is_right, lambda x: True) if id(x) in ids else torch.exp)(x), (x,)


@fault("wrong-gradient", "caller's own")
def hook_on_an_argument(is_right):
    (x := randn(3).requires_grad_()).register_hook(lambda g: g if is_right else g / 2)
    return torch.exp, (x,)


@fault("zeroed-gradient", "caller's own")
def writes_the_grad_of_an_activation(is_right):
    def value(ctx, x):
        ctx.x = x
        return 2 * x

    def gradient(ctx, g):
        if is_right:
            return 2 * g
        ctx.x.grad = 2 * g if ctx.x.grad is None else ctx.x.grad + 2 * g
        return None

    return rule(value, gradient), (randn(3).requires_grad_().tanh(),)


@fault(None, "on your own arrays")
def value_by_identity(is_right):
    key = id(x := randn(3))
    return lambda x: x.exp() * (2 if id(x) == key and not is_right else 1), (x,)


@fault("input-mutated")
def writes_to_windows_that_overlap(is_right):
    def value(ctx, x):
        result = 2 * x
        if not is_right:
            x.data[0, 0] = 0
        return result

    return rule(value, lambda ctx, g: 2 * g), (randn(5).unfold(0, 3, 1),)


@fault("wrong-gradient", "These are one array: x, y")
def one_jax_array_twice(is_right):
    def fn(x, y):
        return x * jax.lax.stop_gradient(y) if x is y and not is_right else x * y

    return fn, (x := jnp.array([0.3, 1.1]), x), {"checks": []}


@fault("wrong-gradient")
def reversed_numpy_view(is_right):
    return (
        lambda x: np.exp(x).sum(),
        (np.arange(4.0)[::-1],),
        {"gradient": lambda x: np.exp(x[:: 1 if is_right else np.sign(x.strides[0])])},
    )


@fault("wrong-gradient")
def mask_forgotten(is_right):
    def gradient(x):
        return np.exp(x) / (x.count() if is_right else x.size)

    return lambda x: np.exp(x).mean(), (np.ma.array([0.3, 1.1, 0.5], mask=[0, 1, 0]),), {"gradient": gradient}


@fault("wrong-gradient", "gate")
def parameter_in_a_closure(is_right):
    gate = nn.Parameter(randn(3))
    return lambda x: x * doubled_if(is_right, lambda x: True)(gate), (randn(3, seed=1),)


@fault("wrong-gradient", "weight")
def model_beside_a_domain(is_right):
    layer = nn.Linear(3, 2).double()

    def fn(x):
        return layer(x.log()).sum() + doubled_if(is_right, lambda x: True)(layer.weight).sum()

    return fn, (randn(3).exp(),), {"domain": (0, None)}


@fault("wrong-gradient", "output.base_dist.scale")
def distribution_as_output(is_right):
    def policy(x):
        return torch.distributions.Independent(
            torch.distributions.Normal(x, doubled_if(is_right, lambda x: True)(x)), 1
        )

    return policy, (randn(3),)


class Slotted:
    __slots__ = ("items",)

    def __init__(self, *items):
        self.items = items


@fault("wrong-gradient", "output[1].items[0]")
def object_as_output(is_right):
    return lambda x: (x.sum(), Slotted(doubled_if(is_right, lambda x: True)(x))), (randn(3),)


@fault("wrong-gradient", "holder.items[0]")
def object_as_argument(is_right):
    fn = lambda x, holder: x * doubled_if(is_right, lambda x: True)(holder.items[0])  # noqa: E731
    return fn, (randn(3).requires_grad_(), Slotted(nn.Parameter(randn(3, seed=1))))


@fault("wrong-gradient", "target")
def wrong_number_for_data(is_right):
    return lambda x, target: x * doubled_if(is_right, lambda x: True)(target), (randn(3).requires_grad_(), randn(3))


@fault("nonfinite-gradient", "This entry is nan")
def missing_value(is_right):
    def fn(x):
        return x.nan_to_num().square().sum() if is_right else x.square().nansum()

    return fn, (torch.tensor([0.3, torch.nan, 1.1]),)


@pytest.mark.parametrize("name", TABLE)
def test_the_fault_is_named_and_its_correction_passes(name):
    assert_only_the_fault_is_reported(*TABLE[name])


def test_a_rule_may_split_the_gradient_of_shared_memory_as_it_likes():
    first_row = rule(lambda ctx, x: x[:1].exp().expand(x.shape).clone(), lambda ctx, g: g * ctx.saved_tensors[0].exp())
    assert check(first_row, randn(3).expand(4, 3))
    assert check(rule(lambda ctx, x, y: x * y, lambda ctx, g: (2 * g * ctx.saved_tensors[0], None)), x := randn(3), x)


def test_distances_within_one_set_of_points_have_no_kink():
    result = check(lambda x, y: (x[:, None] - y).abs().sum(-1), x := randn(4, 2), x)
    assert list(result.resolution) == ["x"], str(result)
    assert result


def test_wrt_takes_one_mention_of_an_array_alone():
    assert list(check(lambda x, y: x.detach() * y, x := randn(3), x, wrt="y").resolution) == ["y"]


def test_the_callers_views_and_their_neighbours_are_left_alone():
    whole = randn(4, 6)
    before = whole.clone()
    assert check(torch.mul, whole[1:, :3], whole[1:, 3:])
    assert torch.equal(whole, before)
    assert whole._version == 0


@dataclasses.dataclass
class Past:
    keys: object = None


@pytest.mark.parametrize("make", [dict, list, set, deque, Past, lambda: ({"layers": [[]]},)])
def test_each_call_gets_the_callers_container_as_it_was(make):
    def step(x, cache):
        inner = cache[0]["layers"][0] if isinstance(cache, tuple) else cache
        is_new = inner == make() or inner == []
        if isinstance(inner, Past):
            inner.keys = 1
        else:
            inner.update({1: 1}) if isinstance(inner, dict | set) else inner.append(1)
        return x.sin() * (1 if is_new else 2)

    assert check(step, randn(3), cache := make())
    assert cache == make()


def test_a_container_that_is_given_twice_stays_one():
    assert check(lambda x, a, b: x.sin() if a is b else x.detach(), randn(3), log := [], log)


def test_repeated_entries_of_a_sparse_tensor_are_kept_and_each_has_a_gradient():
    matrix = torch.sparse_coo_tensor([[1, 0, 1], [1, 2, 1]], randn(3), (2, 3), check_invariants=True)
    counts = set()
    result = check(lambda a, x: counts.add(a._nnz()) or torch.sparse.mm(a, x).tanh(), matrix, randn(3, 2))
    assert result, str(result)
    assert counts == {3}


class Elsewhere:
    scale = nn.Parameter(randn(3))


def test_a_trainable_array_that_cannot_be_varied_prevents_a_pass_unless_it_is_left_out():
    earlier = 2 * nn.Parameter(randn(3))
    for fn in (lambda x: x * Elsewhere.scale, lambda x: x * earlier):
        result = check(fn, randn(3))
        assert (result.status, "shape (3,)" in result.reason) == ("inconclusive", True)
        assert check(fn, randn(3), wrt="x")


def test_ignore_leaves_out_a_parameter_in_a_closure_and_one_that_is_never_read_is_no_input():
    gate, spare = nn.Parameter(randn(3)), nn.Parameter(randn(3))
    assert list(check(lambda x: x * gate.detach() * len(spare), randn(3), ignore="gate").resolution) == ["x"]
    assert gate.grad is None


def test_a_reference_is_for_the_arguments_and_the_model_behind_them_is_still_judged():
    layer, x = nn.Linear(2, 1).double(), randn(2)
    result = check(lambda x: layer(x), x, reference=Reference(gradient=layer.weight.detach()))
    assert set(result.resolution) == {"weight", "bias", "x"}, str(result)
    assert not check(lambda x: layer(x), x, reference=Reference(gradient=2 * layer.weight.detach()))


@pytest.mark.parametrize("use", [torch.Tensor.detach, lambda t: torch.from_numpy(t.numpy()), lambda t: t.abs()])
def test_an_absent_refused_or_unresolved_gradient_of_data_is_a_note(use):
    def loss(x, target):
        return (x - use(target)).square().sum()

    x, target = randn(3), torch.tensor([0.0, 1.0, 0.5], dtype=torch.float64)
    result = check(loss, x.clone().requires_grad_(), target)
    assert result, str(result)
    assert "target requires no gradient" in result.notes[0]
    assert not check(loss, x, target)
    assert not check(loss, x.clone().requires_grad_(), target, wrt=(0, 1))


def test_a_mask_of_the_least_float_gives_its_zeros_no_scale():
    mask = torch.full((3, 3), torch.finfo(torch.float32).min).triu(1)
    assert check(lambda x, mask: (x + mask).softmax(-1), randn(3, 3).float(), mask, checks=[])


def test_a_python_float_beside_arrays_is_named_where_grad_would_take_it():
    assert "rate" in check(lambda x, rate: anp.sin(rate * x), np.ones(2), 0.5).notes[0]
    assert not check(lambda x, rate: (rate * x).sin(), randn(2), 0.5).notes


def test_a_lazy_layer_is_refused_and_stays_lazy():
    with pytest.raises(UsageError, match="call it once first"):
        check(layer := nn.LazyLinear(2), randn(3).float())
    assert layer.has_uninitialized_params()


@pytest.mark.parametrize("factor", [1, 3])
def test_compiled_code_is_judged_and_stays_compiled(factor):
    def slope(x):
        return x.sin() + (factor - 1) * (x - x.detach()) if torch.compiler.is_compiling() else x.sin()

    torch.compiler.reset()
    ran = []

    def backend(graph, inputs):
        return lambda *xs: ran.append(None) or graph(*xs)

    compiled = torch.compile(lambda x, w: slope(x) * w, backend=backend)
    assert check(compiled, randn(3).float(), randn(3, seed=1).float()).status == ("pass" if factor == 1 else "fail")
    for size in (3, 7):
        ran.clear()
        compiled(torch.ones(size, requires_grad=True), torch.ones(size))
        assert ran


def test_a_sparse_output_is_judged_by_its_values():
    matrix = torch.tensor([[1.0, 0, 2], [0, 3, 0.5]], dtype=torch.float64).to_sparse()
    assert check(lambda a: torch.sparse.softmax(a, 1), matrix)
    assert check(lambda a: a + a.t().t(), matrix, checks=[])
    assert not check(lambda a: a * a.detach(), matrix, checks=[])


def test_a_function_of_no_arguments_is_checked_by_the_parameter_that_it_holds():
    weight = nn.Parameter(randn(3))
    assert list(check(lambda: weight.sin()).resolution) == ["weight"]


def test_what_a_rule_leaves_on_the_callers_own_tensor_is_taken_off_again():
    def gradient(ctx, g):
        ctx.weight.main_grad += g
        ctx.weight.was_used = True
        return 2 * g

    (weight := nn.Parameter(randn(3))).main_grad = torch.zeros(3, dtype=torch.float64)
    assert check(rule(lambda ctx, weight: setattr(ctx, "weight", weight) or 2 * weight, gradient), weight)
    assert list(vars(weight)) == ["main_grad"]
    assert not weight.main_grad.any()
    assert weight.grad is None


def test_a_trainable_sparse_argument_passes():
    matrix = torch.eye(2, dtype=torch.float64).to_sparse().requires_grad_()
    assert check(torch.sparse.mm, matrix, randn(2, 2).requires_grad_())


def test_what_lies_beside_a_view_is_a_constant_in_every_mode():
    result = check(lambda x: x.as_strided((4,), (1,), 1).sin(), randn(6)[2:4])
    assert result, str(result)
    assert "forward" in result.checked


class Cache:
    def __init__(self):
        self.layers = []


def test_an_object_that_grows_is_put_back_before_each_call():
    def step(x, cache):
        cache.layers.append(x)
        return torch.cat(cache.layers).sin()

    assert check(step, randn(3), cache := Cache())
    assert not cache.layers


def test_an_object_that_keeps_a_stale_answer_is_not():
    def memo(x, cache):
        cache.layers = cache.layers or [x.detach().cos()]
        return rule(lambda ctx, x: x.sin(), lambda ctx, g: g * cache.layers[0])(x)

    assert check(memo, randn(3), Cache()).findings[0].kind == "stale-value"
