"""Drop-in replacements for torch's pooling modules. What croupier's kernels would not speed up goes to torch's."""

from typing import TYPE_CHECKING, Any

from croupier.ops.pooling.functions import is_quicker_in_torch
from croupier.ops.pooling.geometry import window
from croupier.runtime.optional import require

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch", "croupier.nn")

from croupier.ops.pooling.autograd import pool

__all__ = ["AvgPool2d", "MaxPool2d"]

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# Below this number of elements, torch's kernels are done before ours have made up for their launch from Python.
_LEAST_ELEMENTS = 1 << 16

# torch has no public way to ask this. Without the private one, every call is left to torch.
_is_in_torch_func = getattr(torch._C, "_are_functorch_transforms_active", lambda: True)


def _is_ours(x: Any, maximum: bool) -> bool:
    if not (isinstance(x, torch.Tensor) and x.is_cpu and x.dtype in _FLOATS and x.layout is torch.strided):
        return False
    # Custom operators cannot take part in torch.func's transforms, or in an export that is to run without Python.
    exporting = torch.jit.is_tracing() or torch.compiler.is_exporting()  # type: ignore[attr-defined]
    if exporting or _is_in_torch_func():
        return False
    return x.numel() >= _LEAST_ELEMENTS and not is_quicker_in_torch(x, maximum)


class MaxPool2d(torch.nn.MaxPool2d):
    """`MaxPool2d` replaces `torch.nn.MaxPool2d`, with the same arguments and results."""

    def forward(self, input: torch.Tensor) -> Any:
        if self.return_indices or not _is_ours(input, True):
            return super().forward(input)
        return pool(
            input, window(self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode), True, False, None
        )


class AvgPool2d(torch.nn.AvgPool2d):
    """`AvgPool2d` replaces `torch.nn.AvgPool2d`, with the same arguments and results."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.divisor_override is not None or not _is_ours(input, False):
            return super().forward(input)
        shape = window(self.kernel_size, self.stride, self.padding, 1, self.ceil_mode, self.count_include_pad)
        return pool(input, shape, False, False, None)
