"""`permutation`, `take` and `shuffle`."""

from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from croupier.ops.out import write_out
from croupier.order.indices import checked_indices, checked_on_device
from croupier.order.permutation import MAX_LENGTH, Permutation
from croupier.order.seeds import Seed
from croupier.order.span import IN_ORDER, Indices, Span, index_array
from croupier.rows.base import rows_of
from croupier.runtime.arguments import check_int
from croupier.runtime.optional import is_tensor, require

if TYPE_CHECKING:
    import torch

type Container = np.ndarray[Any, Any] | torch.Tensor | list[Any] | tuple[Any, ...] | dict[Any, Any]


def _whole_order(n: int, seed: Seed | None) -> Span:
    return Span(Permutation(n, seed), 0, n)


@overload
def permutation(n: int, *, seed: Seed | None = None, device: None = None) -> NDArray[np.int64]: ...
@overload
def permutation(n: int, *, seed: Seed | None = None, device: str | torch.device) -> torch.Tensor: ...
def permutation(n: int, *, seed: Seed | None = None, device: Any = None) -> Any:
    """Return the numbers from 0 to `n - 1` in random order, the same on every machine and device and in every release.

    Args:
        n: how many numbers.
        seed: a non-negative int or a tuple of them. `None` draws one.
        device: give a tensor on this device, in place of an int64 array.
    """
    order = _whole_order(check_int("n", n, 0, MAX_LENGTH), seed)
    if device is None:
        return index_array(order)
    torch = require("torch", "torch", "device=")
    from croupier.rows import cuda, tensors

    device = torch.device(device)
    return (
        cuda.device_indices(order, device)
        if tensors.on_gpu(device)
        else torch.from_numpy(index_array(order)).to(device)
    )


def _is_index_tensor(indices: Any, data: Any) -> bool:
    return (
        is_tensor(indices) and indices.device == data.device and indices.ndim == 1 and "torch.int" in str(indices.dtype)
    )


@overload
def take[Data: Container](data: Data, indices: Any, *, out: Data | None = None) -> Data: ...
@overload
def take(data: Any, indices: Any, *, out: Any = None) -> Any: ...
def take(data: Any, indices: Any, *, out: Any = None) -> Any:
    """Return a copy of some rows, in a container of the same kind.

    Args:
        data: any container of rows, or a view.
        indices: a sequence of integers, a slice or a `Permutation`. Negative ones count from the end.
        out: where to write the rows, which is then returned: a writable array, tensor or list, or a structure of them,
            with the result's shape and dtype.
    """
    rows = rows_of(data)
    if rows.on_gpu and out is None and is_tensor(data) and _is_index_tensor(indices, data):
        return rows.take(checked_on_device(indices, rows.length))
    if isinstance(indices, Permutation) and indices.n <= rows.length and (out is None or not indices.inverted):
        chosen: Indices = Span(indices, 0, indices.n)
    elif type(indices) is slice and (places := range(rows.length)[indices]).step == 1:
        chosen = Span(IN_ORDER, places.start, len(places))
    else:
        chosen = checked_indices(indices, rows.length)
        if chosen.ndim != 1:
            raise ValueError(f"indices must have one dimension, but has shape {chosen.shape}. Pass np.ravel(indices).")
    if out is None:
        return rows.take(chosen)
    write_out(rows, chosen, out)
    return out


@overload
def shuffle[Data: Container](data: Data, *, seed: Seed | None = None, out: Data | None = None) -> Data: ...
@overload
def shuffle(data: Any, *, seed: Seed | None = None, out: Any = None) -> Any: ...
def shuffle(data: Any, *, seed: Seed | None = None, out: Any = None) -> Any:
    """Return a copy of `data` with its rows in random order: `take(data, permutation(len(data), seed=seed))`.

    Args:
        data: any container of rows, or a view.
        seed: a non-negative int or a tuple of them. `None` draws one.
        out: as for `take`. `out=data` shuffles in place, with about one bit a row of extra memory.
    """
    rows = rows_of(data)
    if out is None:
        return rows.take(_whole_order(rows.length, seed))
    write_out(rows, _whole_order(rows.length, seed), out)
    return out
