"""A torch device that computes on the CPU, with the limits of real accelerators. Importing this is for good.

Like an Apple GPU it has no float64. Like any GPU it has a random generator of its own, refuses to mix its tensors with
the CPU's, and is unusable once a kernel has met an input that it asserts on.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
ASSERTING = (aten.binary_cross_entropy.default, aten.index.Tensor, aten.index_select.default, aten.log.default)
COPIES = (aten.copy_.default, aten._to_copy.default)


class Module(_DummyBackendModule):
    generator = torch.Generator()
    is_lost = False
    operations = 0

    def get_rng_state(self, device=0):
        return self.generator.get_state()

    def set_rng_state(self, state, device=0):
        self.generator.set_state(state)

    def manual_seed_all(self, seed):
        self.generator.manual_seed(seed)

    def synchronize(self):
        if self.is_lost:
            raise RuntimeError("device-side assert triggered")


module = Module()
_setup_privateuseone_for_python_backend("emulated", module)
DEVICE = torch.device("emulated", 0)


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise TypeError("the device does not support float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.values_ = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    def numpy(self, *, force):
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        module.synchronize()
        module.operations += 1
        given, kwargs = (args, kwargs or {}), dict(kwargs or {})
        tensors = [one for one in tree_leaves(given) if isinstance(one, torch.Tensor)]
        if func not in COPIES and any(one.is_cpu and one.ndim for one in tensors):
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        leaves = kwargs.pop("device", DEVICE).type == "cpu"
        args, kwargs = tree_map_only(OnDevice, lambda one: one.values_, (args, kwargs))
        with torch.random.fork_rng([]):
            torch.set_rng_state(module.get_rng_state())
            result = _run(func, args, kwargs)
            module.set_rng_state(torch.get_rng_state())
        if func._schema.is_mutable:
            return given[0][0]
        return (
            result
            if leaves
            else return_and_correct_aliasing(func, *given, tree_map_only(torch.Tensor, OnDevice, result))
        )


def _run(func, args, kwargs):
    """`log` stands for a kernel of the user's own, whose assertion nobody could know of."""
    try:
        if func is aten.log.default and (args[0] <= 0).any():
            raise IndexError
        return func(*args, **kwargs)
    except (RuntimeError, IndexError):
        module.is_lost |= func in ASSERTING
        module.synchronize()
        raise


library = torch.library.Library("aten", "IMPL")
library.impl(
    "empty.memory_format",
    lambda size, dtype=None, **_: OnDevice(torch.empty(size, dtype=dtype, device="cpu")),
    "PrivateUse1",
)
library.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype, device="cpu")),
    "PrivateUse1",
)
