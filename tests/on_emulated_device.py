"""The tests that tests/test_devices.py runs in a process of their own, since a device cannot be unregistered."""

import numpy as np
import pytest
import torch
from emulated_device import DEVICE, module
from torch.nn import functional

import gradconform
from gradconform.core.contract.errors import DeviceLost
from gradconform.run.runner import ON_THE_CPU, run_case

QUICK = {"checks": ["value", "history"]}


@pytest.fixture(autouse=True)
def _working_device():
    module.is_lost = False
    torch.manual_seed(0)
    with torch.autograd.set_multithreading_enabled(False):
        yield


def spoilt(x, factor):
    return x + (factor - 1) * (x - x.detach())


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.01, "fail")])
@pytest.mark.parametrize("has_twin", [False, True])
def test_the_float64_form_is_made_on_the_cpu(factor, status, has_twin):
    weights, order = torch.randn(8, 8).to(DEVICE), torch.randperm(8).to(DEVICE)

    def layer(x, factor=1):
        return (spoilt(x, factor) @ weights).index_select(1, order).tanh()

    x = torch.randn(4, 8).to(DEVICE)
    result = gradconform.check(lambda x: layer(x, factor), x, twin=layer if has_twin else None, **QUICK)
    assert (result.status, "float64 reference" in result.not_checked) == (status, False), str(result)


def test_dropout_is_replayed_and_the_devices_generator_is_put_back():
    x, before = torch.randn(32).to(DEVICE), module.get_rng_state()
    result = gradconform.check(lambda x: x.sin() * torch.empty_like(x).bernoulli_(0.5), x, **QUICK)
    assert result, str(result)
    assert torch.equal(module.get_rng_state(), before)


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.01, "fail")])
def test_a_kernel_gets_no_probability_that_it_would_assert_on(factor, status):
    p, target = torch.linspace(0.001, 0.999, 64).to(DEVICE), torch.rand(64).to(DEVICE)
    result = gradconform.check(lambda p: functional.binary_cross_entropy(spoilt(p, factor), target), p, **QUICK)
    assert (result.status, module.is_lost) == (status, False), str(result)


def test_a_kernel_gets_no_index_that_it_would_assert_on():
    table, x = torch.randn(4).to(DEVICE), torch.linspace(3.9, 3.99, 16).to(DEVICE)
    result = gradconform.check(lambda x: table.index_select(0, x.long()) * x, x, **QUICK)
    assert (result.status, module.is_lost) == ("pass", False), str(result)


def test_a_lost_device_is_named_and_a_domain_prevents_it():
    x = torch.linspace(1.001, 1.01, 16).to(DEVICE)
    assert gradconform.check(lambda x: (x - 1).log(), x, domain=(1, None), **QUICK)
    with pytest.raises(DeviceLost, match=r"device-side assert triggered.*restarted.*domain="):
        gradconform.check(lambda x: (x - 1).log(), x, **QUICK)


@pytest.mark.parametrize(("dtype", "is_moved"), [("float32", False), ("float64", True)])
def test_a_case_runs_on_the_default_device_unless_it_needs_float64(dtype, is_moved):
    @gradconform.case(**QUICK)
    def case(xp):
        constant = xp.asarray(np.array([2, 3], dtype))
        return lambda x: xp.sin(x) * constant, (np.array([0.3, 1.1], dtype),)

    before = module.operations
    with DEVICE:
        result = run_case(case, "torch")
    assert (result.status, ON_THE_CPU in result.notes) == ("pass", is_moved), str(result)
    assert (module.operations == before) == is_moved
