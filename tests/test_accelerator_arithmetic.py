"""TF32 products and sums in no fixed order raise no alarm, and hide no fault. Emulated, and on CUDA if there is one."""

import numpy as np
import pytest
import torch
from problems.kernels import plain_rms_norm, randn, rms_norm, rms_norm_inputs, times, with_gradient
from torch.utils._python_dispatch import TorchDispatchMode

from gradconform import check, check_step

aten = torch.ops.aten
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class TF32(TorchDispatchMode):
    """Cuts the float32 operands of a product to ten bits, if they have at least so many rows, as libraries do."""

    def __init__(self, fewest_rows):
        super().__init__()
        self.fewest_rows = fewest_rows

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_product = func in (aten.mm.default, aten.bmm.default)
        if is_product and args[0].dtype == torch.float32 and args[0].shape[:-1].numel() >= self.fewest_rows:
            args = [a if a._is_zerotensor() else (a.view(torch.int32) & -(2**13)).view(torch.float32) for a in args]
        return func(*args, **(kwargs or {}))


def network(factor):
    spoil = (lambda w: w) if factor == 1 else (lambda w: w + (factor - 1) * (w - w.detach()))
    return lambda x, first, second: torch.tanh(x @ spoil(first)) @ second


def network_inputs(device="cpu", width=8):
    shapes = [(width, width)] * 3
    return [randn(*shape, dtype=torch.float32, seed=i, device=device) / width**0.5 for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("twin", [None, network(1)], ids=["alone", "twin"])
@pytest.mark.parametrize("fewest_rows", [1, 9], ids=["always", "only when batched"])
def test_emulated_tf32(fewest_rows, twin):
    with TF32(fewest_rows):
        assert (result := check(network(1), *network_inputs(), twin=twin)), result
        assert check(network(1.05), *network_inputs(), twin=twin).findings[0].argument == "first"


def shuffled_sum(factor):
    order = np.random.default_rng(0)  # Like a scheduler, it is beyond the reach of any seed.

    class Broadcast(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, bias):
            return x + bias

        @staticmethod
        def backward(ctx, dy):
            return dy, factor * torch.from_numpy(np.cumsum(order.permutation(dy.detach().float().numpy()), 0)[-1]).to(
                dy
            )

    def function(x, bias):
        terms = Broadcast.apply(x, bias).sin()
        return sum(block.sum(0) for block in terms[order.permutation(len(terms))].split(64))

    return function


@pytest.mark.parametrize("twin", [None, lambda x, bias: (x + bias).sin().sum(0)], ids=["alone", "twin"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_emulated_atomic_additions(dtype, twin):
    args, options = (randn(256, 8, dtype=dtype), randn(8, dtype=dtype)), {"checks": ["value", "history", "layouts"]}
    assert (result := check(shuffled_sum(1), *args, twin=twin, **options)), result
    assert check(shuffled_sum(1.25), *args, twin=twin, **options).findings[0].argument == "bias"


@needs_cuda
@pytest.mark.parametrize("twin", [None, network(1)], ids=["alone", "twin"])
def test_tf32_on_cuda(monkeypatch, twin):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert (result := check(network(1), *network_inputs("cuda", 128), twin=twin)), result
    assert check(network(1.05), *network_inputs("cuda", 128), twin=twin).findings[0].argument == "first"


@needs_cuda
def test_atomic_additions_on_cuda():
    x, bins = randn(100_000, dtype=torch.float32, device="cuda"), torch.arange(100_000, device="cuda") % 7

    def histogram(x):
        return x.new_zeros(7).index_add(0, bins, x.sin())

    assert (result := check(histogram, x)), result
    assert check(lambda x: histogram(with_gradient(times(1.05))(x)), x).status == "fail"


@needs_cuda
def test_a_kernel_and_its_twin_on_cuda():
    args = rms_norm_inputs(device="cuda")
    assert (result := check(rms_norm(), *args, twin=plain_rms_norm)), result
    faulty = check(rms_norm(dx=times(0.5, np.s_[64:])), *args, twin=plain_rms_norm)
    assert faulty.findings[0].region == "rows 64 to 69"


@needs_cuda
@pytest.mark.parametrize("factor", [1.0, 0.8])
def test_a_step_with_autocast_and_dropout_on_cuda(factor):
    def step(model, x):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(x).float().square().mean()
        (factor * loss).backward()
        return loss

    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.5), torch.nn.Linear(16, 2)).cuda()
    assert check_step(step, model, network_inputs("cuda")[0]).status == ("pass" if factor == 1 else "fail")


def copy_with_batching_rule(batched):
    class Copy(torch.autograd.Function):
        forward = staticmethod(lambda x: x.clone())
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, gradient: gradient)
        vmap = staticmethod(lambda info, axes, x: (batched(x), axes[0]))

    return Copy.apply


@pytest.mark.parametrize(("batched", "status"), [(lambda x: (1 + x) - 1, "pass"), (lambda x: 2 * x, "fail")])
def test_at_a_tiny_input_a_batching_rule_may_round_otherwise_but_not_compute_otherwise(batched, status):
    x = torch.tensor([1e-16, -3e-16], dtype=torch.float64)
    result = check(copy_with_batching_rule(batched), x, checks=["batched"])
    assert (result.status, "batched inputs" in result.checked) == (status, True), str(result)


@pytest.mark.parametrize(("batched", "status"), [(lambda x: (1e10 + x) - 1e10, "pass"), (lambda x: x + 2e-6, "fail")])
@pytest.mark.parametrize("seed", range(4))
def test_the_rounding_of_a_sum_with_a_large_number_is_told_from_a_mistake_of_its_size(batched, status, seed):
    x = torch.tensor([40.3, -70.1, 55.7, 61.9], dtype=torch.float64)
    result = check(lambda x: copy_with_batching_rule(batched)(x) - x.new_tensor([40, -70, 55, 61]), x, seed=seed)
    assert (result.status, "batched inputs" in result.checked) == (status, True), str(result)
