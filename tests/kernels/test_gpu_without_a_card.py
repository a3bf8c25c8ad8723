"""The GPU's kernels with no GPU: in Triton's interpreter, compiled for an H100, and where Triton fails."""

import importlib.util

import gpu_checks
import pytest
import torch
from helpers import ROOT, run_python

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
    monkeypatch.setattr("croupier.rows.cuda._without_triton", {torch.device("cpu")})
    check("cpu")


@needs_triton
@pytest.mark.parametrize("check", [gpu_checks.permutations, gpu_checks.gathers, gpu_checks.uniques])
def test_where_triton_cannot_launch(check, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr("triton.runtime.JITFunction.run", fail)
    monkeypatch.setattr("croupier.rows.tensors.on_gpu", lambda where: True)
    monkeypatch.setattr("croupier.rows.cuda._without_triton", set())
    with pytest.warns(RuntimeWarning, match="Triton cannot run.*C compiler") as caught:
        check("cpu")
    assert sum("Triton" in str(warning.message) for warning in caught) == 1


@needs_triton
@pytest.mark.parametrize("integer", ["i32", "i64"])
def test_every_kernel_compiles_for_sm_90(integer, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from croupier.kernels.gpu import distinct, gather, order

    def build(kernel, pointers, aligned=(), **constants):
        pointers = {"key": "i64", "least": "i64", **pointers}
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
    for bits, table in ((True, "*i32"), (False, "*u64")):
        own = {"ids": "*i64", "values": "*i64", "inverse": "*i64", "table": table, "before": "*i32", "totals": "*i32"}
        assert build(distinct.enter_kernel, own, BITS=bits, BLOCK=512)["cubin"]
        assert build(distinct.count_kernel, own, BITS=bits)["cubin"]
        assert build(distinct.rank_kernel, own, BITS=bits, BLOCK=512)["cubin"]
