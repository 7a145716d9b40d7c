"""Finding the parameters that an optimiser's master copies stand for, by their values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradconform.backends.torch.recording.layout import local

MOST_PADDING = 1024  # entries between two parameters in a flat buffer: an alignment of 4,096 bytes


class Copy(NamedTuple):
    """The part of a master that holds one parameter."""

    master: Tensor
    start: int
    parameter: Tensor

    def part_of(self, values: Tensor) -> Tensor:
        """The same part of something that is shaped like the master."""
        own = local(self.parameter)
        return values.reshape(-1)[self.start : self.start + own.numel()].view(own.shape)


def copies(masters: Sequence[Tensor], parameters: Sequence[Tensor], gradients: Mapping[int, Tensor]) -> list[Copy]:
    """A master is one parameter, or several in a row. Equal ones, such as new biases, are told apart by `gradients`."""
    left, found = {id(one): one for one in parameters if local(one).numel()}, list[Copy]()
    for master in masters if left else ():
        own = list(_copies_in(master, dict(left), gradients))
        if 2 * sum(local(one.parameter).numel() for one in own) > local(master).numel():
            found += own
            left = {key: one for key, one in left.items() if not any(one is copy.parameter for copy in own)}
    return found


def _copies_in(master: Tensor, left: dict[int, Tensor], gradients: Mapping[int, Tensor]) -> Iterator[Copy]:
    values, start, padding = local(master).detach(), 0, 0

    def holds(copy: Copy) -> bool:
        own = local(copy.parameter).detach()
        fits = start + own.numel() <= values.numel() and (values.ndim == 1 or own.shape == values.shape)
        fits = fits and getattr(master, "placements", None) == getattr(copy.parameter, "placements", None)
        return fits and torch.equal(copy.part_of(values).to(own.device, own.dtype), own)

    def likeness(copy: Copy) -> tuple[float, int]:
        own, size = gradients.get(id(copy.parameter)), local(copy.parameter).numel()
        if own is None or master.grad is None:
            return 0.0, size
        a, b = (
            one.to_dense().flatten().to("cpu", torch.float32) for one in (local(own), copy.part_of(local(master.grad)))
        )
        return float(torch.cosine_similarity(a, b, 0).nan_to_num()), size

    while left and start < values.numel() and padding < MOST_PADDING * bool(start) + 1:
        if fitting := list(filter(holds, (Copy(master, start, one) for one in left.values()))):
            yield (best := max(fitting, key=likeness))
            start, padding = start + local(left.pop(id(best.parameter))).numel(), 0
        else:
            start, padding = start + 1, padding + 1
