"""The backend for a function whose gradient comes ready-made from a training step."""

from collections.abc import Collection

from gradconform.backends.torch.eager import Torch
from gradconform.core.contract.errors import Unsupported
from gradconform.core.protocols.arrays import Arrays, Flat
from gradconform.core.protocols.meter import Meter

ONLY_GRADIENTS = "check_step checks only the reverse-mode gradient"


class FirstOrder(Torch):
    """The step's own operations are out of sight, so nothing that looks into a graph applies."""

    accumulates = False

    def first_order_only(self, fn: Flat, xs: Arrays) -> str:
        return ONLY_GRADIENTS

    def summed_by_rules(self, fn: Flat, xs: Arrays) -> Collection[int]:
        return ()

    def other_trainables(self, fn: Flat, xs: Arrays) -> Arrays:
        return ()

    def locator(self) -> None:  # type: ignore[override]
        return None

    def meter(self) -> Meter:
        raise Unsupported(ONLY_GRADIENTS)
