"""The GPU path with no GPU: in Triton's interpreter, compiled for an H100, and with mock streams."""

import contextlib
import importlib.util
from unittest import mock

import gpu_checks
import pytest
import torch
from helpers import ROOT, run_python

from croupier.loading import cuda, movers

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@needs_triton
def test_every_kernel_in_the_interpreter():
    code = """
        import warnings
        warnings.filterwarnings("error", "Triton cannot")
        import gpu_checks
        from croupier.kernels.gpu import distinct, gather, order
        from croupier.rows import tensors

        tensors.on_gpu = lambda where: True
        launched = set()
        for kernel in (order.indices_kernel, gather.gather_kernel, distinct.enter_kernel, distinct.rank_kernel):
            kernel.add_pre_run_hook(lambda *_, kernel=kernel, **__: launched.add(kernel))
        for check in gpu_checks.CHECKS:
            check("cpu")
        print(len(launched))
    """
    assert run_python(code, TRITON_INTERPRET="1", PYTHONPATH=str(ROOT / "tests"), timeout=600) == "4\n"


@pytest.mark.parametrize("check", gpu_checks.CHECKS)
def test_without_triton(check, monkeypatch):
    monkeypatch.setattr("croupier.rows.tensors.on_gpu", lambda where: True)
    for module in ("rows.cuda", "ops.distinct.on_device"):
        monkeypatch.setattr(f"croupier.{module}.has_triton", lambda: False)
    check("cpu")


@needs_triton
@pytest.mark.parametrize("integer", ["i32", "i64"])
def test_every_kernel_compiles_for_sm_90(integer, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from croupier.kernels.gpu import distinct, gather, order

    def build(kernel, pointers, aligned=(), **constants):
        types = {name: "constexpr" if name in constants else pointers.get(name, integer) for name in kernel.arg_names}
        hints = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
        return triton.compile(
            triton.compiler.ASTSource(kernel, types, constants, hints), target=GPUTarget("cuda", 90, 32)
        ).asm

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for mode in range(4):
        assert build(order.indices_kernel, {"out": "*i64", "table": "*i64"}, MODE=mode, STRIDED=mode > 1, BLOCK=512)[
            "cubin"
        ]
    matrices = {"source": "*i32", "target": "*i32", "table": "*i64"}
    assert build(gather.gather_kernel, matrices, MODE=1, STRIDED=True, ROWS=512, COLUMNS=1, width=1)["cubin"]
    wide = build(
        gather.gather_kernel,
        matrices,
        ("source", "target", "source_step", "target_step", "width"),
        MODE=1,
        STRIDED=False,
        ROWS=32,
        COLUMNS=128,
    )
    assert "ld.global.v4.b32" in wide["ptx"]
    assert build(distinct.mark_kernel, {"ids": "*i64", "marks": "*i32"}, BLOCK=1024)["cubin"]
    assert build(
        distinct.rank_kernel,
        {"ids": "*i8", "totals": "*i32", "values": "*i8", "inverse": "*i64"},
        INVERTED=True,
        BLOCK=1024,
    )["cubin"]


def test_a_batch_is_one_transfer_that_the_consumer_waits_for(monkeypatch):
    side, consumer, recorded = mock.Mock(), mock.Mock(), []
    side.record_event.side_effect = lambda: mock.Mock()
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: side)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: consumer)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda block, stream: recorded.append(stream))
    plain = movers.mover_for
    monkeypatch.setattr(
        movers, "mover_for", lambda where: cuda.CudaMover(torch.device("cpu")) if where == "mock" else plain(where)
    )
    gpu_checks.host_loaders("cpu", "mock")
    assert 0 < side.record_event.call_count == consumer.wait_event.call_count <= 3 * 5
    assert recorded == [consumer] * consumer.wait_event.call_count
