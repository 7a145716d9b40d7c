"""A sparse tensor as a container of its stored values."""

import math
from typing import Any

import torch
from torch import Tensor

from gradconform.core.protocols.backend import Node

BY_ROWS, BY_COLUMNS = (torch.sparse_csr, torch.sparse_bsr), (torch.sparse_csc, torch.sparse_bsc)
LAYOUTS = (torch.sparse_coo, *BY_ROWS, *BY_COLUMNS)


def sparse_node(given: Tensor) -> Node:
    """The values keep the tensor's own path. A COO tensor keeps its order, and the entries that share an index."""

    def rebuild(children: list[Any]) -> Tensor:
        if given.is_sparse:
            return _Coo.apply(children[0], given._indices(), given.shape, given.is_coalesced())
        if given.layout in BY_ROWS:
            indices = given.crow_indices(), given.col_indices()
        else:
            indices = given.ccol_indices(), given.row_indices()
        return torch.sparse_compressed_tensor(*indices, children[0], given.shape, layout=given.layout)

    values = given._values() if given.is_sparse else given.values()
    return Node([""], [values.detach().requires_grad_(given.requires_grad)], rebuild)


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
