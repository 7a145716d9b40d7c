"""What differs between torch's devices: float64, random generators, and errors that outlast a call."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from gradconform.core.contract.errors import DeviceLost, summarise

CPU = torch.device("cpu")
ACCELERATORS = ("cuda", "xpu", "mps")
WIDE = (torch.float64, torch.complex128)


def accelerators() -> list[Any]:
    """The modules, such as `torch.cuda`, of the accelerators that this process is using. It starts none."""
    names = (*ACCELERATORS, getattr(torch._C, "_get_privateuse1_backend_name", str)())
    modules = [module for name in names if hasattr(module := getattr(torch, name, None), "get_rng_state")]
    return [module for module in modules if _is_in_use(module)]


def generator_states() -> list[tuple[Any, int, torch.Tensor]]:
    """For each device of those accelerators: its module, its index and the state of its random generator."""
    return [(one, index, one.get_rng_state(index)) for one in accelerators() for index in range(one.device_count())]


def seed_generators(seed: int) -> None:
    """Unlike `torch.manual_seed`, this leaves nothing behind for a device that is started later."""
    torch.default_generator.manual_seed(seed)
    for module in accelerators():
        (getattr(module, "manual_seed_all", None) or module.manual_seed)(seed)


@contextmanager
def generators_kept() -> Iterator[None]:
    """Put every generator back at the end. Raises DeviceLost if a device has stopped working by then."""
    on_cpu, states = torch.get_rng_state(), generator_states()
    try:
        yield
    finally:
        torch.set_rng_state(on_cpu)
        _require_working()
        for module, index, state in states:
            module.set_rng_state(state, index)


@cache
def has_float64(device: torch.device) -> bool:
    """Apple's GPUs have none."""
    try:
        torch.empty((), dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def holding(dtype: torch.dtype, device: torch.device) -> torch.device:
    """The device itself, or the CPU if it cannot hold this type."""
    return device if device == CPU or dtype not in WIDE or has_float64(device) else CPU


def default_device() -> torch.device:
    """The one on which `torch.zeros` makes a tensor, also under `with torch.device(...)`."""
    return torch.empty(0).device


def _is_in_use(module: Any) -> bool:
    if hasattr(module, "is_initialized"):
        return bool(module.is_initialized())
    return module.device_count() > 0 and module.current_allocated_memory() > 0  # MPS has no such flag.


def _require_working() -> None:
    try:
        for module in accelerators():
            module.synchronize()
    except RuntimeError as error:
        raise DeviceLost(
            f"a kernel failed on the device ({summarise(error)}), which cannot be used again until this process is "
            "restarted. If it refuses some inputs, say which are allowed with domain=."
        ) from error
