"""Pickling batches and errors for another process."""

import io
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from croupier.runtime.memory import Allocator, Array
from croupier.runtime.optional import is_tensor


class _BatchPickler(pickle.Pickler):
    """This gives each array and tensor as one writable buffer with just its own values."""

    allocator: Allocator

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not (value.flags.forc and value.flags.writeable):
            np.copyto(copy := self.allocator.empty(value.shape, value.dtype), value)
            return copy.__reduce_ex__(5)
        return _reduced_tensor(value) if is_tensor(value) else NotImplemented


def is_plain_tensor(tensor: Any) -> bool:
    """Return whether a tensor is no more than its values, in the host's memory."""
    torch = sys.modules["torch"]
    special = tensor.is_quantized or tensor.is_nested or tensor.requires_grad or vars(tensor)
    return type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout is torch.strided and not special


def _reduced_tensor(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.grad_fn is not None:
        raise ValueError(
            "A batch has a tensor that tracks a gradient, which cannot leave a worker process. Detach it, or pass "
            "threads=True."
        )
    if not is_plain_tensor(tensor):
        return NotImplemented
    axes = None
    if not tensor.is_contiguous():  # A layout such as channels-last is kept.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        if (permuted := tensor.permute(order)).is_contiguous():
            tensor, axes = permuted, np.argsort(order).tolist()
    flat = tensor.resolve_conj().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))
    return _tensor, (pickle.PickleBuffer(flat.view(torch.uint8).numpy()), tensor.dtype, tuple(tensor.shape), axes)


def _tensor(data: Any, dtype: Any, shape: tuple[int, ...], axes: list[int] | None) -> Any:
    torch = sys.modules["torch"]  # Unpickling the dtype has imported it.
    flat = torch.frombuffer(data, dtype=dtype) if len(data) else torch.empty(0, dtype=dtype, device="cpu")
    return flat.view(shape) if axes is None else flat.view(shape).permute(axes)


def dump_batch(batch: Any, allocator: Allocator, in_band: Callable[[pickle.PickleBuffer], bool]) -> bytes:
    """Pickle a batch. `in_band` gets each buffer, and says whether the pickle must hold it."""
    pickler = _BatchPickler(stream := io.BytesIO(), 5, buffer_callback=in_band)
    pickler.allocator = allocator
    pickler.dump(batch)
    return stream.getvalue()


def load_batch(data: bytes | Array, buffers: list[Any]) -> Any:
    return pickle.loads(data, buffers=buffers)


class WorkerTraceback(Exception):
    """This is the cause of an error from a worker, and has the traceback that it had there."""


class SentError(NamedTuple):
    """This is an error on its way from a worker."""

    forms: list[bytes]
    """These are pickles of it, from the most faithful to one that always loads."""
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> SentError:
        """Many errors cannot be pickled as they are: a constructor takes other arguments, or they hold an open file."""
        notes = {"__notes__": list(getattr(error, "__notes__", ()))}
        kinds = [kind for kind in type(error).__mro__ if issubclass(kind, BaseException)]
        forms = []
        for form in (error, (kinds[0], error.args, vars(error)), *((kind, (str(error),), notes) for kind in kinds)):
            try:
                forms.append(pickle.dumps((form, str(error))))
            except Exception:
                continue
        return cls(forms, "".join(traceback.format_exception(error)))

    def rebuilt(self) -> BaseException:
        error: BaseException = RuntimeError("A worker failed.")
        for data in self.forms:
            try:
                form, message = pickle.loads(data)
                error = _without_constructor(*form) if isinstance(form, tuple) else form
                if str(error) == message or isinstance(form, tuple):
                    break
            except Exception:
                continue
        error.__cause__ = WorkerTraceback(f"\n{self.traceback}")
        return error


def _without_constructor(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error
