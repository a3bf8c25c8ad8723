"""`unique` on a GPU, with the CPU's results. Only sizes and ranges are read back, never the data."""

import math

import torch

from croupier.ops.distinct.keys import BFLOAT16, Coding, coding_of
from croupier.ops.distinct.results import Wanted
from croupier.rows.cuda import with_triton
from croupier.rows.tensors import as_array

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

Outputs = tuple[torch.Tensor | None, ...]


def _keys(x: torch.Tensor, coding: Coding) -> torch.Tensor:
    """Return signed integers in the order of the elements, as `Coding.encode` makes them."""
    bits = x.view(_SIGNED[x.element_size()])
    if coding.missing is not None:
        size = bits & coding.missing
        return torch.where(size > coding.infinity, coding.missing, torch.where(bits < 0, -size, size))
    return bits if x.dtype.is_signed or x.dtype is torch.bool else bits ^ torch.iinfo(bits.dtype).min


def _ranked(keys: torch.Tensor, inverted: bool = True) -> tuple[torch.Tensor, torch.Tensor | None]:
    if len(keys) and (
        found := with_triton(keys.device, "distinct", lambda own: own.table_unique(keys.contiguous(), inverted))
    ):
        return found
    return torch.unique(keys, return_inverse=True) if inverted else (torch.unique(keys), None)


def _row_ranks(keys: torch.Tensor) -> tuple[torch.Tensor, int]:
    if not keys.numel():
        return keys.new_zeros(len(keys), dtype=torch.int64), min(1, len(keys))
    rows, inverse = torch.unique(keys, dim=0, return_inverse=True)
    return inverse, len(rows)


def unique_on_device(x: torch.Tensor, wanted: Wanted, axis: int | None, equal_nan: bool, in_order: bool) -> Outputs:
    """Return the values, first indices, inverse and counts. `axis` is `None` unless the tensor has several."""
    if x.is_complex():
        raise TypeError("unique has no order for complex tensors on a GPU. Pass torch.view_as_real(x) with axis=0.")
    coding = (
        BFLOAT16
        if x.dtype is torch.bfloat16
        else coding_of(as_array(torch.empty(0, dtype=x.dtype, device="cpu")).dtype)
    )
    assert coding is not None
    items = x.reshape(-1) if axis is None else x.movedim(axis, 0).contiguous()
    n, keys = len(items), _keys(items, coding)
    if (
        axis is None
        and x.dtype.is_signed
        and coding.missing is None
        and in_order
        and not (wanted.first or wanted.counts)
    ):
        values, inverse = _ranked(keys, wanted.inverse)
        return values, None, None if inverse is None else inverse.view(x.shape), None
    places = torch.arange(n, device=x.device)
    if axis is None:
        distinct, inverse = _ranked(keys)
        assert inverse is not None
        groups = len(distinct)
    else:
        keys = keys.reshape(n, math.prod(items.shape[1:]))
        inverse, groups = _row_ranks(keys)
    if coding.missing is not None and (axis is not None or not equal_nan):  # Each NaN, or row with one, stands alone.
        lone = keys == coding.missing if axis is None else (keys == coding.missing).any(1)
        if lone.any():
            distinct, inverse = torch.unique(inverse * n + places * lone, return_inverse=True)
            groups = len(distinct)
    assert inverse is not None
    index = places.new_full((groups,), n).scatter_reduce_(0, inverse, places, "amin")
    if not in_order:
        index, order = index.sort()
        inverse = order.argsort()[inverse]
    counts = torch.zeros_like(index).scatter_add_(0, inverse, torch.ones_like(inverse)) if wanted.counts else None
    values = items.view(keys.dtype)[index].view(x.dtype)
    return (
        (values, index, inverse.view(x.shape), counts)
        if axis is None
        else (values.movedim(0, axis), index, inverse, counts)
    )
