"""Registers a kernel for an operation of its own."""

import torch

LIBRARY = torch.library.Library("gradconform_pack", "DEF")
LIBRARY.define("twice(Tensor x) -> Tensor")
LIBRARY.impl("twice", lambda x: 2 * x, "CompositeImplicitAutograd")
