"""Which adapter serves a tensor, by its layout and device."""

import torch

from croupier.rows import tensors
from croupier.rows.base import Rows
from croupier.rows.cuda import CudaTensorRows
from croupier.rows.tensors import HostTensorRows, SparseTensorRows, TensorRows, is_plain


def tensor_rows(data: torch.Tensor) -> Rows:
    if not data.ndim:
        raise TypeError("A 0-dimensional tensor has no rows. Give it a first axis, as with torch.atleast_1d.")
    if data.layout is torch.sparse_csr and data.ndim == 2:
        return SparseTensorRows(data)
    if tensors.on_gpu(data) and is_plain(data):
        return CudaTensorRows(data)
    return HostTensorRows(data) if data.is_cpu and is_plain(data) else TensorRows(data)
