"""Pooling's inputs, of any kind, as dense or CSR arrays for the kernels; and results as the caller's kind again."""

import functools
import math
import sys
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu import halves
from croupier.kernels.cpu.sparse_pooling import disorder
from croupier.ops.unique import unique
from croupier.runtime.arguments import check_int
from croupier.runtime.memory import Array, aligned
from croupier.runtime.optional import is_instance, is_tensor, require
from croupier.runtime.threads import parallel_ranges

_HALVES = {"float16": halves.FLOAT16, "bfloat16": halves.BFLOAT16, "float32": halves.NATIVE, "float64": halves.NATIVE}


class Sparse(NamedTuple):
    """`Sparse` is a canonical CSR matrix, with values in float32 or float64."""

    offsets: Array
    columns: Array
    values: Array

    def plain(self) -> tuple[Array, Array, Array]:
        """Return the three arrays as a plain tuple, which is what kernels are compiled for."""
        return self.offsets, self.columns, self.values


class Operand:
    """An operand is a batch of images: `dense` is (N, C, H, W), halves as uint16, or `sparse` has a row for each."""

    def __init__(self, data: Any, name: str, image_shape: tuple[int, ...] | None) -> None:
        self.tensor = type(data) is not np.ndarray and is_tensor(data)
        self._scipy = not self.tensor and is_instance(data, "scipy.sparse", "sparray", "spmatrix")
        self.given: Any
        self.given = data = data if self.tensor or self._scipy else np.asarray(data)
        self.dtype = _name(data.dtype)
        if self.dtype not in _HALVES:
            raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, but is {data.dtype}. Convert it.")
        self.half = _HALVES[self.dtype]
        shape = tuple(data.shape)
        self.shape, self._axes = batch_shape(shape, name, image_shape), len(shape)
        self.dense: Array | None = None
        self.sparse: Sparse | None = None
        layout = data.format if self._scipy else _name(data.layout) if self.tensor else "strided"
        if layout == "strided":
            self.dense = _with_flat_planes(self._array(data).reshape(self.shape))
        elif layout.endswith("csr") and len(shape) == 2:
            if self._scipy:
                parts = data.indptr, data.indices, self._array(data.data)
            else:
                parts = (
                    data.crow_indices().numpy(force=True),
                    data.col_indices().numpy(force=True),
                    self._array(data.values()),
                )
            offsets, columns, values = map(np.ascontiguousarray, parts)
            self.sparse = _canonical(Sparse(offsets, columns, widen(values, self.half)), shape, name)
        else:
            raise TypeError(f"{name} must be dense or a CSR matrix, but is {len(shape)}-D {layout}. Convert it to CSR.")

    def _array(self, data: Any) -> Array:
        if self.tensor:
            return (data.detach().view(sys.modules["torch"].uint16) if self.half else data).numpy(force=True)
        return data.view(np.uint16) if self.half else data

    def _wrapped(self, array: Array) -> Any:
        if not self.tensor:
            return array.view(self.given.dtype) if self.half else array
        tensor = sys.modules["torch"].from_numpy(array)
        tensor = tensor.view(self.given.dtype) if self.half else tensor
        return tensor if self.given.is_cpu else tensor.to(self.given.device)

    def as_dense(self, images: Array) -> Any:
        """Return `images` in this operand's kind and number of axes."""
        axes = self._axes
        return self._wrapped(
            images
            if axes == 4
            else images[0]
            if axes == 3
            else images.reshape(len(images), math.prod(images.shape[1:]))
        )

    def as_sparse(self, result: Sparse, width: int) -> Any:
        offsets, columns, values = result
        shape, values = (len(offsets) - 1, width), self._wrapped(narrow(values, self.half))
        if self.tensor:
            torch = sys.modules["torch"]
            # NumPy gives an empty array a stride of 0, which older releases of torch do not take for contiguous.
            parts = (torch.from_numpy(part.astype(np.int64, copy=False)) for part in (offsets, columns))
            indices = (part.as_strided(part.shape, (1,)).to(values.device) for part in parts)
            return torch.sparse_csr_tensor(*indices, values, shape, device=values.device, check_invariants=False)
        if self.half:
            raise TypeError("SciPy's sparse matrices cannot hold float16. Convert to float32, or pass sparse=False.")
        kind = type(self.given) if self._scipy else require("scipy.sparse", "sparse", "A sparse result").csr_array
        matrix: Any = kind((values, columns, offsets.astype(columns.dtype) if len(columns) < 2**31 else offsets), shape)
        matrix.has_canonical_format = True
        return matrix


@functools.cache
def _name(kind: Any) -> str:
    return str(kind).removeprefix("torch.")


def checked_image_shape(image_shape: Any) -> tuple[int, ...] | None:
    if image_shape is None:
        return None
    if not isinstance(image_shape, Collection) or len(image_shape) != 3:
        raise ValueError(f"image_shape must be (channels, height, width), but got {image_shape!r}.")
    return tuple(check_int("image_shape", size, 1) for size in image_shape)


def batch_shape(shape: tuple[int, ...], name: str, image_shape: tuple[int, ...] | None) -> tuple[int, ...]:
    if len(shape) in (3, 4) and image_shape in (None, shape[-3:]):
        return (1, *shape)[-4:]
    if image_shape is None:
        raise ValueError(
            f"{name} must be (N, C, H, W) or (C, H, W), but has shape {shape}. For a matrix, give image_shape."
        )
    if len(shape) == 2 and shape[1] == math.prod(image_shape):
        return (shape[0], *image_shape)
    raise ValueError(
        f"{name} must hold images of shape {image_shape}, or rows of {math.prod(image_shape)}, but has shape {shape}."
    )


def _with_flat_planes(images: Array) -> Array:
    """Return the images with one stride between all the pixels of a plane, as the kernels need."""
    flags = images.flags
    return images if flags.aligned and (flags.c_contiguous or is_channels_last(images)) else images.copy()


def is_channels_last(images: Array) -> bool:
    return not images.flags.c_contiguous and images.transpose(0, 2, 3, 1).flags.c_contiguous


def empty_images(shape: tuple[int, ...], dtype: Any, channels_last: bool) -> Array:
    n, c, h, w = shape
    flat = aligned(n * c * h * w * np.dtype(dtype).itemsize).view(dtype)
    return flat.reshape(n, h, w, c).transpose(0, 3, 1, 2) if channels_last else flat.reshape(shape)


def _converted(convert: Any, array: Array, half: int, out: Array) -> Array:
    flat, to = array.ravel("K"), out.ravel("K")
    parallel_ranges(lambda a, b: convert(flat[a:b], half, to[a:b]), len(flat), 0.3)
    return out


def widen(array: Array, half: int) -> Array:
    """Return halves as float32, in the same layout, which has no gaps."""
    return _converted(halves.widen, array, half, np.empty_like(array, np.float32)) if half else array


def narrow(array: Array, half: int, out: Array | None = None) -> Array:
    return (
        _converted(halves.narrow, array, half, np.empty_like(array, np.uint16) if out is None else out)
        if half
        else array
    )


def _canonical(matrix: Sparse, shape: tuple[int, ...], name: str) -> Sparse:
    offsets, columns, values = matrix
    whole_parts = len(offsets) == shape[0] + 1 and len(columns) == len(values)
    state = disorder(offsets, columns, shape[1]) if whole_parts else 2
    if state == 2:
        raise ValueError(
            f"{name} is not a valid CSR matrix: it has entries outside its shape, {shape}. Build it again."
        )
    if state == 0:
        return matrix
    stored = slice(offsets[0], offsets[-1])
    places, inverse = unique(
        np.repeat(np.arange(shape[0]), np.diff(offsets)) * shape[1] + columns[stored], return_inverse=True
    )
    sums = np.zeros(len(places), values.dtype)
    np.add.at(sums, inverse, values[stored])
    return Sparse(places.searchsorted(np.arange(shape[0] + 1) * shape[1]), places % shape[1], sums)
