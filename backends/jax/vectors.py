"""Arithmetic on jax's arrays, on the device where they are."""

import importlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from gradconform.backends import ACCELERATOR_BLOCK
from gradconform.core.protocols.arrays import Array
from gradconform.core.protocols.slots import ShapeMismatch, Slot
from gradconform.core.protocols.vectors import HOST, Formula, Vectors, weight_table

# On the CPU, NumPy reads the same memory and need not compile each operation. A TPU has no float64.
PLATFORMS = ("gpu", "cuda", "rocm")


def vectors_for(array: Array) -> Vectors | None:
    """None for an array that is spread over several devices."""
    devices = [] if isinstance(array, jax.core.Tracer) else list(array.devices())
    return _on(devices[0]) if len(devices) == 1 and devices[0].platform in PLATFORMS else None


def x64_on_this_thread() -> AbstractContextManager[Any]:
    """Older releases keep the switch in `jax.experimental`."""
    home: Any = jax if hasattr(jax, "enable_x64") else importlib.import_module("jax.experimental")
    return home.enable_x64(True)


class JaxVectors(Vectors):
    xp, block = jnp, ACCELERATOR_BLOCK

    def __init__(self, device: Any) -> None:
        self._device = device

    def run(self, formula: Formula, *operands: Any) -> Any:
        with jax.ensure_compile_time_eval(), x64_on_this_thread(), jax.default_device(self._device):
            return formula(jnp, *operands)

    def keep(self, backend: Any, array: Array, slot: Slot, dtype: str, *, may_share: bool = False) -> Array:
        if not isinstance(array, jax.Array):
            return self.run(lambda xp: xp.asarray(HOST.keep(backend, array, slot, dtype)))
        if array.shape != slot.shape:
            raise ShapeMismatch(slot, array.shape)

        def numbers(xp: Any) -> Array:
            real = xp.stack([array.real, array.imag], -1) if slot.is_complex else array.real
            return xp.array(real.reshape(-1), dtype)  # a copy, since a later call may delete the array

        return self.run(numbers)

    def give(self, backend: Any, part: Array, slot: Slot, *, is_spare: bool = False) -> Array:
        def values(xp: Any, kind: Any) -> Array:
            grid = part.reshape(slot.grid)
            return xp.array(jax.lax.complex(grid[..., 0], grid[..., 1]) if slot.is_complex else grid, kind)

        return self.run(values, jax.dtypes.canonicalize_dtype(jnp.dtype(slot.dtype)))

    def cast(self, part: Array, dtype: str) -> Array:
        return part.astype(dtype)

    def extent(self, part: Array) -> float:
        """XLA's maximum may skip a NaN."""
        return float(jnp.where(jnp.isnan(part).any(), np.nan, jnp.abs(part).max()))

    def empty(self, slot: Slot, size: int) -> Array:
        return jnp.empty(size, slot.storage)

    def assembled(self, slot: Slot, blocks: Iterable[tuple[slice, Array]]) -> Array:
        return jnp.concatenate([block.astype(slot.storage) for _, block in blocks])

    def table(self) -> Array:
        return self._table

    def stacked(self, rows: Sequence[Sequence[Array]]) -> NDArray[Any]:
        return np.array(jax.device_get(rows), float)

    @cached_property
    def _table(self) -> Array:
        return self.run(lambda xp: xp.asarray(weight_table(2 * self.block)))


_on = cache(JaxVectors)
