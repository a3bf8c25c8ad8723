"""The ways from operands to a result: all at once, a few planes at a time, or along a sparse gradient's entries."""

import math
from typing import Any, NamedTuple

import numpy as np

from croupier.kernels.cpu import sparse_pooling as kernels
from croupier.ops.pooling import dense
from croupier.ops.pooling.geometry import Geometry
from croupier.ops.pooling.operands import Operand, Sparse, empty_images, is_channels_last, narrow, widen
from croupier.runtime.memory import Array
from croupier.runtime.threads import parallel_map, parallel_ranges

_PIECE_PIXELS = 1 << 18  # Halves and CSR rows are made dense float32 about this many at a time, in the cache.
_PIECE_PLANES = 16  # With fewer, lanes would be idle.


class Job(NamedTuple):
    """A job is one pass of pooling, forward if there is no `grad`. An average's backward pass has no `x`."""

    x: Operand | None
    grad: Operand | None
    geometry: Geometry
    maximum: bool
    relu: bool

    @property
    def model(self) -> Operand:
        """Return the operand whose kind and layout a dense result has."""
        model = self.x or self.grad
        assert model is not None
        return model

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.model.shape[:2], *(self.geometry.input if self.grad else self.geometry.output)

    @property
    def real(self) -> Any:
        return np.float64 if self.model.dtype == "float64" else np.float32


def _dense(operand: Operand | None) -> Array | None:
    return None if operand is None else operand.dense


def run(job: Job, sparse: bool) -> Any:
    model, shape = job.model, job.shape
    if sparse:
        listed = _along_entries(job) if job.grad and job.grad.sparse else _in_pieces(job, None)
        kind = next((operand for operand in (job.grad, job.x) if operand and operand.sparse), model)
        return kind.as_sparse(_assembled(listed, shape[0], job), math.prod(shape[1:]))
    out = empty_images(
        shape, np.uint16 if model.half else job.real, model.dense is not None and is_channels_last(model.dense)
    )
    if job.grad and job.grad.sparse and out.flags.c_contiguous:
        offsets, columns, values = _assembled(_along_entries(job), shape[0], job)
        out = np.zeros((shape[0], math.prod(shape[1:])), out.dtype)
        kernels.densify((offsets, columns, narrow(values, model.half)), 0, shape[0], 0, out)
    elif model.half or any(operand and operand.sparse for operand in (job.x, job.grad)):
        _in_pieces(job, out)
    else:
        dense.pool(_dense(job.x), _dense(job.grad), out, *job[2:])
    return model.as_dense(out.reshape(shape))


class _Listed(NamedTuple):
    """`_Listed` holds the sparse entries of the result's rows from `start` on."""

    start: int
    lengths: Array
    columns: Array
    values: Array


def _room(job: Job, rows: int, entries: int) -> tuple[Array, Array, Array]:
    narrow_columns = math.prod(job.shape[1:]) < 2**31 and not job.model.tensor
    return (
        np.empty(rows, np.int64),
        np.empty(entries + 1, np.int32 if narrow_columns else np.int64),
        np.empty(entries + 1, job.real),
    )


def _assembled(pieces: list[_Listed], rows: int, job: Job) -> Sparse:
    starts = np.cumsum([0, *(len(piece.values) for piece in pieces)]).tolist()
    offsets, columns, values = _room(job, rows + 1, starts[-1] - 1)
    offsets[:] = 0
    for piece in pieces:
        offsets[piece.start + 1 :][: len(piece.lengths)] += piece.lengths

    def copy(first: int, last: int) -> None:
        for i in range(first, last):
            columns[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]] = pieces[i][2:]

    parallel_ranges(copy, len(pieces), starts[-1] / max(1, len(pieces)))
    return Sparse(offsets.cumsum(), columns, values)


def _piece(operand: Operand | None, images: slice, channels: slice) -> Array | None:
    if operand is None:
        return None
    if operand.dense is not None:
        return widen(operand.dense[images, channels], operand.half)
    assert operand.sparse is not None
    out = np.zeros(
        (images.stop - images.start, channels.stop - channels.start, *operand.shape[2:]), operand.sparse.values.dtype
    )
    kernels.densify(
        operand.sparse.plain(), images.start, images.stop, channels.start * out[0, 0].size, out.reshape(len(out), -1)
    )
    return out


def _in_pieces(job: Job, out: Array | None) -> list[_Listed]:
    """Run the dense kernel on a few images, or a few channels of one, at a time. Without `out`, list the result."""
    n, c, height, width = job.shape
    planes = max(_PIECE_PLANES, _PIECE_PIXELS // math.prod(job.geometry.input) // _PIECE_PLANES * _PIECE_PLANES)
    last = any(array is not None and is_channels_last(array) for array in (out, _dense(job.x), _dense(job.grad)))
    together, some = max(1, planes // max(1, c)), max(1, c if last else min(c, planes))
    pieces = [
        (slice(i, min(n, i + together)), slice(j, min(c, j + some)))
        for i in range(0, n, together)
        for j in range(0, c, some)
    ]

    def work(number: int) -> _Listed | None:
        images, channels = pieces[number]
        shape = images.stop - images.start, channels.stop - channels.start, height, width
        if out is None:
            result = np.empty(shape, job.real)
        else:
            result = np.empty_like(out[images, channels], job.real) if job.model.half else out[images, channels]
        dense.pool(_piece(job.x, images, channels), _piece(job.grad, images, channels), result, *job[2:])
        if out is not None:
            narrow(result, job.model.half, out[images, channels])
            return None
        lengths, columns, values = _room(job, shape[0], result.size)
        count = kernels.sparsify(
            result.reshape(shape[0], -1), channels.start * height * width, lengths, columns, values
        )
        return _Listed(images.start, lengths, columns[:count].copy(), values[:count].copy())

    return [piece for piece in parallel_map(work, len(pieces)) if piece]


def _along_entries(job: Job) -> list[_Listed]:
    x, geometry = job.x, job.geometry
    assert job.grad is not None
    assert job.grad.sparse is not None
    grad, pixels = job.grad.sparse, math.prod(geometry.input)
    spread = 1 if job.maximum else math.prod(geometry.window.size)

    def work(start: int, stop: int) -> _Listed:
        source: tuple[Any, ...]
        if x is not None and x.dense is not None:
            image, channel, _, pixel = (stride // x.dense.itemsize for stride in x.dense.strides)
            strides = image, channel, pixel if x.dense.shape[3] > 1 else x.dense.strides[2] // x.dense.itemsize
            source = kernels.DENSE_MAXIMUM, grad.plain(), x.dense.ravel("K"), strides, x.half, *grad
        else:
            mode, entries = (kernels.AVERAGE, grad) if x is None else (kernels.SPARSE_MAXIMUM, x.sparse or grad)
            source = mode, grad.plain(), np.zeros(pixels, job.real), (0, 0, 1), 0, *entries
        most = min(int(grad.offsets[stop] - grad.offsets[start]) * spread, (stop - start) * job.shape[1] * pixels)
        lengths, columns, values = out = _room(job, stop - start, most)
        sums, marks = np.zeros(pixels, job.real), np.zeros(pixels // 64 + 1, np.uint64)
        count = kernels.unpool(  # type: ignore[call-arg]
            *source,
            geometry.shape,
            geometry.down,
            geometry.across,
            geometry.reach,
            job.relu,
            sums,
            marks,
            start,
            stop,
            out,
        )
        return _Listed(start, lengths, columns[:count], values[:count])

    return parallel_ranges(work, job.shape[0], 30 * len(grad.values) / max(1, job.shape[0]))
