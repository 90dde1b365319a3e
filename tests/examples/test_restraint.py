"""A kernel that `compile` accepts builds, also if ptxas would serialise its first form."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilemlir
import tilemlir.language as T
from tests.support.end_to_end import kernel_path
from tests.support.sass import count, disassemble
from tilemlir.cli import opt
from tilemlir.diagnostics import CompileError
from tilemlir.driver import libnvrtc
from tilemlir.driver.nvrtc import Compiled, compile_source
from tilemlir.lowering.cuda.passes import finishing
from tilemlir.transforms import schedule


def two_gemms(rows, keys, width):
    @T.prim_func
    def two_gemms(
        Q: T.Tensor((rows, 64), "float16"),
        K: T.Tensor((4 * keys, 64), "float16"),
        V: T.Tensor((4 * keys, width), "float16"),
        Out: T.Tensor((rows, width), "float32"),
    ):
        with T.Kernel(1, threads=2 * rows):
            q = T.alloc_shared((rows, 64), "float16")
            k = T.alloc_shared((keys, 64), "float16")
            v = T.alloc_shared((keys, width), "float16")
            s = T.alloc_fragment((rows, keys), "float32")
            p = T.alloc_fragment((rows, keys), "float16")
            out = T.alloc_fragment((rows, width), "float32")
            T.copy(Q, q)
            T.clear(out)
            for t in T.Pipelined(4, num_stages=2):
                T.copy(K[t * keys, 0], k)
                T.copy(V[t * keys, 0], v)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(rows, keys):
                    p[i, j] = T.max(s[i, j], 0.0)
                T.gemm(p, v, out)
            T.copy(out, Out)

    return tilemlir.compile(two_gemms, target="sm_90a", out_idx=-1)


def check(kernel, rows, keys, width):
    random = np.random.default_rng(0)
    q, k, v = (random.integers(-2, 3, shape).astype("f2") for shape in ((rows, 64), (4 * keys, 64), (4 * keys, width)))
    np.testing.assert_array_equal(kernel.simulate(q, k, v), np.maximum(q.astype(float) @ k.T, 0) @ v)


def says(kernel, words):
    return any(words in remark.message for remark in kernel.remarks)


@pytest.fixture
def refuse(monkeypatch):
    """Stands in for a ptxas that serialises a harmless fast variant the first few times that it is run."""
    run, refused = libnvrtc.run_nvrtc, []

    def first(how_many):
        def fussy(source, name, flags, product):
            if product == "CUBIN" and "-DTL_ONLY=1" not in flags and len(refused) < how_many:
                refused.append(source)
                return b"", "ptxas info : (C7512) wgmma is serialized"
            return run(source, name, flags, product)

        monkeypatch.setattr(libnvrtc, "run_nvrtc", fussy)

    monkeypatch.setattr(finishing, "_remark_on_spills", lambda *_: 0)
    compile_source.cache_clear()
    yield first
    compile_source.cache_clear()


def test_a_kernel_without_registers_for_overlap_keeps_wgmma(monkeypatch):
    monkeypatch.setattr(schedule, "peak_registers", lambda launch: 0)  # the estimate would foresee this one
    kernel = two_gemms(128, 128, 256)
    assert says(kernel, "do not overlap their gemms, since ptxas")
    sass = disassemble(kernel.source, "sm_90a")
    assert count([text for _, text in sass.code], "HGMMA") and not sass.spilled_bytes
    check(kernel, 128, 128, 256)


@pytest.mark.parametrize(
    ("forms", "remark", "build"),
    [
        (2, "waits for each gemm as soon as", lambda kernel: kernel.report()),
        (3, "mma.sync instead of wgmma, since the assembler", lambda kernel: kernel.cubin),
    ],
)
def test_an_unforeseen_refusal_changes_the_form(refuse, forms, remark, build):
    refuse(forms + 1)  # the first form is tried again, to find which of its kernels was refused
    kernel = two_gemms(64, 32, 32)
    assert not kernel.remarks
    assert build(kernel)
    assert says(kernel, remark)
    assert ("wgmma" in compile_source(kernel.source, "sm_90a", 0).ptx) == (forms < 3)
    check(kernel, 64, 32, 32)


def test_edited_source_is_never_replaced(refuse):
    refuse(1)
    kernel = two_gemms(64, 32, 32)
    with pytest.raises(CompileError, match="as it is written"):
        _ = kernel.with_source(kernel.source + "// edited\n").cubin


@pytest.mark.parametrize(("spilled", "blocks"), [(0, 2), (16, 1)])
def test_launch_bounds_state_the_planned_blocks_unless_that_spills(monkeypatch, spilled, blocks):
    monkeypatch.setattr(finishing, "_SAFE_MARGIN", 255)
    monkeypatch.setattr(Compiled, "log", f"{spilled} bytes spill stores")
    kernel = tilemlir.compile(kernel_path("add"), "sm_90a")
    assert re.search(r"__launch_bounds__\(\d+, (\d+)\) add_fast", kernel.source)[1] == str(blocks)
    assert says(kernel, "fewer of this kernel's blocks") == bool(spilled)


def test_tile_opt_changes_the_form_too(refuse, tmp_path, capsys):
    (path := tmp_path / "two_gemms.mlir").write_text(two_gemms(64, 32, 32).ir)
    refuse(2)
    assert opt.main([str(path), "--target=sm_90a", "--emit=cubin", "--remarks", "-o", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().err.count("do not overlap their gemms, since ptxas") == 1


def test_a_spill_that_the_estimate_misses_has_a_remark_once_ptxas_has_run(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(finishing, "_remark_on_spills", lambda *_: 255)

    @T.prim_func
    def crowded(X: T.Tensor((1024, 64), "float32"), Y: T.Tensor((1024, 64), "float32")):
        with T.Kernel(1, threads=1024):
            x, top = T.alloc_fragment((1024, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.copy(X, x)
            T.reduce_max(x, top, dim=0)
            for i, j in T.Parallel(1024, 64):
                Y[i, j] = x[i, j] - top[j]

    kernel = tilemlir.compile(crowded, "sm_80")
    assert not says(kernel, "spill") and kernel.cubin
    (remark,) = [each for each in kernel.remarks if "spill" in each.message]
    assert re.search(r"crowded_fast to memory: its code stores [1-9]\d* bytes", remark.message)
    assert "T.Kernel" in Path(remark.file).read_text().splitlines()[remark.line - 1]
    (path := tmp_path / "crowded.mlir").write_text(kernel.ir)
    assert opt.main([str(path), "--target=sm_80", "--emit=cubin", "--remarks", "-o", str(tmp_path / "out")]) == 0
    assert remark.message in capsys.readouterr().err
