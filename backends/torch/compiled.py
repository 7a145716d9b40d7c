"""Leaving the caller's compiled code as it is."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def uncompiled() -> AbstractContextManager[Any]:
    """Compiled parts of the user's function run eagerly. If the compiler is not loaded, there are none.

    Under a mode or a transform that it cannot trace, the compiler would give up on such a part for good.
    """
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    if hasattr(torch.compiler, "set_stance"):  # new in 2.6
        return torch.compiler.set_stance("force_eager")
    return sys.modules["torch._dynamo"].config.patch(disable=True)
