"""A sparse tensor as a container of its stored values."""

import math
from typing import Any

import torch
from torch import Tensor

from gradconform.core.protocols.backend import Node

BY_ROWS, BY_COLUMNS = (torch.sparse_csr, torch.sparse_bsr), (torch.sparse_csc, torch.sparse_bsc)
LAYOUTS = (torch.sparse_coo, *BY_ROWS, *BY_COLUMNS)


def sparse_node(tensor: Tensor) -> Node:
    """The values keep the tensor's own path. Those of a COO tensor are read as they are, with any repeated indices."""

    shape, layout = tensor.shape, tensor.layout
    if tensor.is_sparse:
        indices: tuple[Any, ...] = tensor._indices(), shape, tensor.is_coalesced()
    elif layout in BY_ROWS:
        indices = tensor.crow_indices(), tensor.col_indices()
    else:
        indices = tensor.ccol_indices(), tensor.row_indices()

    def rebuild(children: list[Any]) -> Tensor:
        if layout == torch.sparse_coo:
            return _Coo.apply(children[0], *indices)
        return torch.sparse_compressed_tensor(indices[0], indices[1], children[0], shape, layout=layout)

    is_raw = tensor.is_sparse and not tensor.is_coalesced()
    return Node(
        [""], [tensor._values().detach().requires_grad_(tensor.requires_grad) if is_raw else tensor.values()], rebuild
    )


class _Coo(torch.autograd.Function):
    """torch's own constructor has no second derivative, and would be blamed on the user."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, indices: Tensor, shape: torch.Size, is_coalesced: bool) -> Tensor:
        ctx.indices, ctx.shape = indices, shape
        return torch.sparse_coo_tensor(indices, values, shape, is_coalesced=is_coalesced)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        if not gradient.is_sparse:
            return gradient.to_dense()[tuple(ctx.indices)], None, None, None
        gradient = gradient.coalesce()
        steps = ctx.indices.new_tensor(
            [math.prod(ctx.shape[i + 1 : len(ctx.indices)]) for i in range(len(ctx.indices))]
        )
        stored, wanted = ((steps[:, None] * indices).sum(0) for indices in (gradient.indices(), ctx.indices))
        places = torch.where(torch.isin(wanted, stored), torch.searchsorted(stored, wanted), len(stored))
        values = gradient.values()
        return torch.cat([values, values.new_zeros(1, *values.shape[1:])])[places], None, None, None
