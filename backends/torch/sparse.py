"""A sparse tensor as a container of its stored values."""

from typing import Any

import torch
from torch import Tensor

from gradconform.core.protocols.backend import Node

BY_ROWS, BY_COLUMNS = (torch.sparse_csr, torch.sparse_bsr), (torch.sparse_csc, torch.sparse_bsc)
LAYOUTS = (torch.sparse_coo, *BY_ROWS, *BY_COLUMNS)


def sparse_node(given: Tensor) -> Node:
    """The values keep the tensor's own path. Entries of a COO tensor that share an index are added up first."""
    tensor = given.coalesce() if given.is_sparse else given

    def rebuild(children: list[Any]) -> Tensor:
        if tensor.is_sparse:
            return torch.sparse_coo_tensor(tensor.indices(), children[0], tensor.shape, is_coalesced=True)
        if tensor.layout in BY_ROWS:
            indices = tensor.crow_indices(), tensor.col_indices()
        else:
            indices = tensor.ccol_indices(), tensor.row_indices()
        return torch.sparse_compressed_tensor(*indices, children[0], tensor.shape, layout=tensor.layout)

    return Node([""], [tensor.values()], rebuild)
