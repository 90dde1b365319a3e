"""MLIR's Python bindings as a peer. `make test-peers` runs this in the environment that micromamba makes for them."""

from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith, func, linalg, tensor
from mlir.passmanager import PassManager

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import kernel_path
from tests.support.pages import code_blocks, follow
from tilemlir import interop
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes


def lines_of(module):
    return [(op.name, op.location) for op in module.walk() if op.name.startswith(("tile.", "nvgpu_ext.", "ascend."))]


@pytest.mark.parametrize("target", [None, "sm_90a", "dav-2201"])
def test_a_module_comes_back_with_its_locations(target):
    module = load_module(kernel_path("linear_silu"))
    run_passes(make_context(), module, interop.standard_pipeline(target) if target else ())
    theirs = interop.to_mlir(module)
    assert isinstance(theirs, ir.Module)
    returned = interop.from_mlir(theirs)
    assert returned.is_structurally_equivalent(module)
    assert lines_of(returned) == lines_of(module)


def test_compile_takes_a_module_that_upstream_passes_have_run_on():
    context = ir.Context()
    module = interop.to_mlir(kernel_path("gemm_relu"), context)
    assert module.context is context
    PassManager.parse("builtin.module(canonicalize,cse)", context).run(module.operation)
    before, case = str(module), next(iter(KERNELS["gemm_relu"]()))
    tilemlir.compile(module, "dav-2201").simulate(*case.args, cores=2)
    assert case.error() <= case.tolerance
    assert "// gemm_relu.mlir:" in tilemlir.compile(module, "sm_90a").source
    assert str(module) == before


def test_the_manuals_example_runs(tmp_path):
    blocks = [block for block in code_blocks("docs/embedding.md") if "to_mlir(" in block[1]]
    given = {"Path": Path, "PassManager": PassManager, "interop": interop, "tilemlir": tilemlir}
    assert "wgmma" in follow(blocks, tmp_path, given)[0]["kernel"].source


def product_built_op_by_op(element):
    with ir.Context(), ir.Location.file("model.py", 3, 1):
        module, f32 = ir.Module.create(), ir.F32Type.get()
        factors = [ir.RankedTensorType.get([rows, 72], ir.Type.parse(element)) for rows in (40, 24)]
        with ir.InsertionPoint(module.body):

            @func.FuncOp.from_py_func(*factors)
            def product(a, b):
                zeros = linalg.fill(arith.constant(f32, 0.0), outs=[tensor.EmptyOp([40, 24], f32)])
                with ir.Location.name("dense", ir.Location.file("model.py", 7, 5)):
                    return linalg.matmul_transpose_b(a, b, outs=[zeros])

    return module


def test_compile_takes_linalg_that_was_built_op_by_op():
    kernel = tilemlir.compile(product_built_op_by_op("f16"), "dav-2201")
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 72)).astype(np.float16) for rows in (40, 24))
    c = np.empty((40, 24), np.float32)
    kernel.simulate(a, b, c)
    np.testing.assert_array_equal(c, a.astype(float) @ b.T)
    assert "// model.py:7" in kernel.source


def test_an_error_cites_the_location_that_the_module_gave():
    with pytest.raises(tilemlir.CompileError, match=r"^model.py:3:1: error: .* not i128"):
        tilemlir.compile(product_built_op_by_op("i128"), "sm_90a")


def test_a_module_that_the_bindings_cannot_read_is_a_compile_error():
    text = (kernel_path("add").parent.parent / "linalg" / "linear_gelu.mlir").read_text()
    with pytest.raises(tilemlir.CompileError, match="bindings refuse"):  # MLIR 19 has no linalg.contract
        interop.to_mlir(text.replace("linalg.matmul", "linalg.contract"))
