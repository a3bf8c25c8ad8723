"""`unique`."""

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from croupier.ops.distinct.inputs import exact_array
from croupier.ops.distinct.keys import BFLOAT16, Coding, coding_of
from croupier.ops.distinct.methods import as_they_appear, distinct, of_floats
from croupier.ops.distinct.objects import of_objects
from croupier.ops.distinct.results import INVERSE, Uniques, Wanted, appearance_order, completed
from croupier.ops.distinct.tuples import rank_rows
from croupier.rows.arrays import ArrayRows
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_instance, is_tensor

if TYPE_CHECKING:
    from torch import Tensor

_MANY_STRINGS = 4096


@overload
def unique(x: Array, *, axis: int | None = None, equal_nan: bool = True, sorted: bool = True) -> Array: ...
@overload
def unique(x: Tensor, *, axis: int | None = None, equal_nan: bool = True, sorted: bool = True) -> Tensor: ...
@overload
def unique(
    x: Array,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> tuple[Array, ...]: ...
@overload
def unique(
    x: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> tuple[Tensor, ...]: ...
@overload
def unique(
    x: Any,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any: ...
def unique(
    x: Any,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """Return the distinct elements of an array or tensor, as `np.unique` does.

    With any `return_` flag the result is a tuple: the values, and then what is asked for, in the order below.

    Args:
        x: an array, a tensor or a list. Of a scan with one column, it gives the values there or in its lists, less the
            nulls, and can give their counts.
        return_index: also give where each value first appears.
        return_inverse: also give each element's place among the values.
        return_counts: also give how often each value appears.
        axis: find the distinct slices along this axis.
        equal_nan: count all NaNs as one value.
        sorted: `False` gives the values in their order of first appearance.
    """
    wanted = Wanted(bool(return_index), bool(return_inverse), bool(return_counts))
    result: tuple[Any, ...]
    if is_instance(x, "croupier.scans.scan", "Scan"):
        result = _of_scan(x, wanted, axis is None and equal_nan and sorted)
    elif type(x) is np.ndarray or not is_tensor(x):
        x = exact_array(x)
        result = _unique(x, coding_of(x.dtype) if type(x) is np.ndarray else None, wanted, axis, equal_nan, sorted)
    else:
        result = _unique_tensor(x.detach() if x.requires_grad else x, wanted, axis, equal_nan, sorted)
    if True not in wanted:
        return result[0]
    return result[0], *[output for output, asked in zip(result[1:], wanted, strict=True) if asked]


def _of_scan(scan: Any, wanted: Wanted, is_plain: bool) -> tuple[Any, ...]:
    from croupier.scans.tables import value_counts

    if wanted.first or wanted.inverse or not is_plain:
        raise ValueError(
            "Of a scan, unique gives only the sorted values and their counts. For ids, pass the values to "
            "scan_parquet's encode; for anything else, load the rows with .read()."
        )
    values, counts = value_counts(scan.sources(), scan.sections(0))
    if values.dtype.kind != "f":
        return values, None, None, counts
    values, inverse = unique(values, return_inverse=True)  # Arrow tells zeros and NaNs apart by their bits.
    np.add.at(totals := np.zeros(len(values), np.int64), inverse, counts)
    return values, None, None, totals


def _as_code_units(x: Array, traced: bool) -> bool:
    """Return whether these are strings that are quicker to compare as rows. NumPy hashes long ones well."""
    plain = type(x) is np.ndarray and x.dtype.kind in "SU" and x.dtype.isnative
    return plain and x.size >= _MANY_STRINGS and x.itemsize > 0 and (traced or x.itemsize <= 128)


def _unique_tensor(x: Any, wanted: Wanted, axis: int | None, equal_nan: bool, in_order: bool) -> tuple[Any, ...]:
    import torch

    from croupier.rows import tensors

    dtype, on_host = x.dtype, x.is_cpu
    if dtype.is_floating_point and dtype.itemsize == 1:
        values, *rest = _unique_tensor(x.half(), wanted, axis, equal_nan, in_order)
        return values.to(dtype), *rest
    if tensors.on_gpu(x):
        from croupier.ops.distinct.on_device import unique_on_device

        along = None if axis is None else normalize_axis_index(axis, x.ndim)
        return unique_on_device(x.resolve_neg(), wanted, along if x.ndim > 1 else None, equal_nan, in_order)
    plain = on_host and not (x.is_neg() or x.is_conj())
    array = tensors.as_array(x if plain else x.resolve_conj().resolve_neg().cpu())
    coding = BFLOAT16 if dtype is torch.bfloat16 else coding_of(array.dtype)
    values, *rest = _unique(array, coding, wanted, axis, equal_nan, in_order)
    outputs = tensors.as_tensor(values, dtype), *[None if part is None else torch.from_numpy(part) for part in rest]
    return outputs if on_host else tuple(None if part is None else part.to(x.device) for part in outputs)


def _unique(
    x: Array, coding: Coding | None, wanted: Wanted, axis: int | None, equal_nan: bool, in_order: bool
) -> Uniques:
    if axis is not None:
        axis = normalize_axis_index(axis, x.ndim)
        if x.ndim > 1:
            if coding is None or not x.size:
                return _with_numpy(x, wanted, axis, equal_nan, in_order)
            result = _of_rows(np.ascontiguousarray(np.moveaxis(x, axis, 0)), coding, wanted, in_order)
            return result._replace(values=np.moveaxis(result.values, 0, axis))
    flat = x.ravel()
    if coding is not None and len(flat):
        by_sort = of_floats(flat, wanted) if in_order and not (wanted.first or wanted.inverse) else None
        result = by_sort or _of_elements(flat, coding, wanted, equal_nan, in_order)
    elif _as_code_units(x, True in wanted or not in_order):
        units = np.dtype(np.uint8 if x.dtype.kind == "S" else np.uint32)  # Strings sort as rows of their code units.
        result = _of_rows(flat.view(units).reshape(len(flat), -1), Coding(units), wanted, in_order)
        result = result._replace(values=result.values.view(x.dtype).ravel())
    else:
        objects = type(x) is np.ndarray and x.dtype.kind == "O" and x.size
        hashed = of_objects(flat, wanted, in_order) if objects else None
        result = hashed or _with_numpy(flat, wanted, None, equal_nan, in_order)
    return result if x.ndim == 1 or result.inverse is None else result._replace(inverse=result.inverse.reshape(x.shape))


def _of_elements(x: Array, coding: Coding, wanted: Wanted, equal_nan: bool, in_order: bool) -> Uniques:
    bits = x if x.dtype is coding.integers else x.view(coding.integers)
    keys = coding.encode(bits if bits.flags.aligned else bits.copy())
    if not in_order and coding.missing is None and (uniques := as_they_appear(keys, True in wanted)):
        return completed(uniques._replace(values=uniques.values.view(x.dtype)), wanted)
    uniques = distinct(keys, coding.bias, wanted if in_order else INVERSE)
    values, inverse = uniques.values, uniques.inverse
    apart = not equal_nan and values[-1] == coding.missing
    if coding.infinity and in_order:
        values = coding.decode(values, keys, bits)
    if apart:  # Each NaN is a value of its own.
        places, last = np.flatnonzero(keys == coding.missing), len(values) - 1
        values = np.concatenate([values[:last], bits[places]])
        index = None if uniques.first is None else np.r_[uniques.first[:last], places]
        counts = None if uniques.counts is None else np.r_[uniques.counts[:last], np.ones_like(places)]
        if inverse is not None:
            inverse[places] += np.arange(len(places))
        uniques = Uniques(values, index, inverse, counts)
    if not in_order:
        assert inverse is not None
        index = appearance_order(inverse, len(values))
        uniques = Uniques(values := ArrayRows(bits).take(index), index, inverse)
    if values is not uniques.values or bits is not x:
        uniques = uniques._replace(values=values.view(x.dtype))
    return completed(uniques, wanted) if wanted.first or wanted.counts else uniques


def _of_rows(x: Array, coding: Coding, wanted: Wanted, in_order: bool) -> Uniques:
    keys = coding.encode(x.view(coding.integers)).reshape(len(x), math.prod(x.shape[1:]))
    inverse, groups = rank_rows(keys, coding.bias)
    if coding.missing is not None and (lone := (keys == coding.missing).any(axis=1)).any():
        # As in NumPy, a row that holds a NaN equals no other.
        inverse, groups = rank_rows(np.stack([inverse, np.arange(len(x)) * lone], axis=1), 0)
    index = None if in_order else appearance_order(inverse, groups)
    uniques = completed(Uniques(np.empty((groups, 0)), index, inverse), wanted._replace(first=True))
    return uniques._replace(values=ArrayRows(x).take(uniques.first))


def _with_numpy(x: Array, wanted: Wanted, axis: int | None, equal_nan: bool, in_order: bool) -> Uniques:
    if not in_order:
        wanted = wanted._replace(first=True)
    result = np.unique(x, *wanted, axis=axis, equal_nan=equal_nan)  # type: ignore[call-overload]
    outputs = iter(result if True in wanted else (result,))
    values = next(outputs)
    index, inverse, counts = (next(outputs).reshape(-1) if asked else None for asked in wanted)
    if in_order or index is None:
        return Uniques(values, index, inverse, counts)
    order = np.argsort(index)
    return Uniques(
        values.take(order, axis or 0),
        index[order],
        None if inverse is None else np.argsort(order)[inverse],
        None if counts is None else counts[order],
    )
