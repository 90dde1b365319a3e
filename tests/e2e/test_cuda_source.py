"""The emitted file as a whole: cache hints, the host's code, every helper, and a kernel written by hand."""

import ctypes
import re
import subprocess
from itertools import pairwise

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilemlir
from examples.kernels.cases import KERNELS
from tests.support.end_to_end import compiled, kernel_path
from tests.support.nvcc import nvcc
from tests.support.samples import EXAMPLES
from tests.support.sass import disassemble
from tilemlir.cli.opt import main as tile_opt
from tilemlir.lowering.c_launcher import HOST_HELPERS
from tilemlir.lowering.c_printer import used_helpers
from tilemlir.lowering.c_scalars import SCALAR_HELPERS
from tilemlir.lowering.cuda.emit.helpers import DEVICE_HELPERS, PREAMBLE, wgmma_helper


def with_cache_hints(target):
    text = kernel_path("gemm_relu").read_text().replace("to %a :", 'to %a {cache = "keep"} :')
    text = re.sub(r"(to %b|to %C\[%m, %n\]) :", r'\1 {cache = "stream"} :', text)
    kernel, case = tilemlir.compile(text, target), list(KERNELS["gemm_relu"]())[1]
    kernel.simulate(*case.args, cores=2)
    assert case.error() <= case.tolerance
    assert disassemble(kernel.source, target).spilled_bytes == 0
    return kernel, set(re.findall(r"(cp\.async\.\w+|st\.global)\S*\.L2::cache_hint", kernel.ptx))


def test_cache_hints_become_policies():
    kernel, hinted = with_cache_hints("sm_90a")
    assert hinted == {"cp.async.bulk"} and not kernel.remarks
    assert set(re.findall(r"createpolicy\.fractional\.L2::(\w+)", kernel.ptx)) == {"evict_last", "evict_first"}
    assert re.search(r"_l2\(A_map, a \+.*tl::l2_keep\(\)\);", kernel.source)
    assert re.search(r"_l2\(B_map, b \+.*tl::l2_stream\(\)\);", kernel.source)


def test_cp_async_takes_no_policy():
    kernel, hinted = with_cache_hints("sm_80")
    assert hinted == {"st.global"}
    assert ["ptxas miscompiles cp.async" in str(remark) for remark in kernel.remarks] == [True, True]


def test_every_helper_builds_with_no_message(tmp_path):
    """Each plain function gets a caller of its own, so that ptxas sees its instructions."""
    helpers = dict(DEVICE_HELPERS)
    helpers |= [
        wgmma_helper(type, 16, held, *majors)
        for type in ("f16", "bf16", "tf32", "s8")
        for held in (False, True)
        for majors in [(False, False), *[(not held, True)] * type.endswith("16")]
    ]
    kernels = []
    for name, text in helpers.items():
        for result, parameters in re.findall(rf"(?m)(?<!>\n)^TL_DEVICE (\S+) {name}\((.*?)\) {{", text):
            formals = [
                part.replace("const tl::TensorMap&", "const __grid_constant__ tl::TensorMap")
                for part in parameters.split(", ")
                if part
            ]
            call = f"tl::{name}({', '.join(part.split()[-1] for part in formals)});"
            if name.startswith("wgmma_m"):
                call = f"tl::wgmma_fence(); {call} tl::wgmma_commit(); tl::wgmma_wait<0>();"
            if result != "void":
                formals, call = [*formals, f"{result}* out"], f"*out = {call}"
            kernels.append(f"__global__ void call_{name}({', '.join(formals)}) {{ {call} }}")
    definitions = used_helpers(helpers, " ".join(f"tl::{name}" for name in helpers))
    (tmp_path / "all.cu").write_text("\n".join((PREAMBLE, "namespace tl {", *definitions, "}", *kernels)))
    assert len(kernels) > 90
    log = nvcc("-gencode=arch=compute_90a,code=sm_90a", "-cubin", tmp_path / "all.cu", "-o", tmp_path / "all.cubin")
    # ptxas objects to a wgmma on memory, and to a commit alone. No kernel of ours has either.
    assert [line for line in log.splitlines() if "call_wgmma_" not in line] == []


@pytest.mark.parametrize(
    ("path", "target"),
    [(kernel_path("linear_silu"), "sm_80"), (EXAMPLES / "programs" / "paged_gqa_decode.mlir", "sm_90a")],
    ids=["sm_80", "sm_90a"],
)
def test_the_line_in_the_heading_builds_the_file_with_no_warning(path, target, tmp_path):
    source = compiled(path, target).source
    (tmp_path / "kernel.cu").write_text(source)
    options = re.search(r"Build: nvcc (.*) this_file.cu", source)[1].split()
    assert nvcc(*options, tmp_path / "kernel.cu", "-Xcompiler=-Wall", "-o", tmp_path / "kernel.o") == ""


@pytest.fixture(scope="module")
def host_conversions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    loops = "".join(
        f'extern "C" void {name}({source}* x, {result}* y, int n) {{ while (n--) y[n] = tl::{name}(x[n]); }}\n'
        for type in ("f16", "bf16")
        for name, source, result in ((f"widen_{type}", "uint16_t", "float"), (f"round_to_{type}", "float", "uint16_t"))
    )
    helpers = "\n".join(used_helpers(SCALAR_HELPERS | HOST_HELPERS, loops))
    text = f"#include <stdint.h>\n#define TL_INLINE inline\nnamespace tl {{\n{helpers}\n}}\n{loops}"
    subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", folder / "host.so"], input=text.encode(), check=True)
    library = ctypes.CDLL(str(folder / "host.so"))

    def convert(name, values, dtype):
        results = np.empty(len(values), dtype)
        getattr(library, name)(*(ctypes.c_void_p(array.ctypes.data) for array in (values, results)), len(values))
        return results.astype(np.float32)

    return convert


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", bfloat16)])
def test_the_host_converts_every_narrow_float(host_conversions, name, dtype):
    """It rounds the floats at, between and next to them, too."""
    narrow = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = narrow.astype(np.float32)
        middles = np.append(wide[:-1] / 2 + wide[1:] / 2, np.float32([65520, -65520, 3.4e38]))
        floats = np.concatenate([wide, middles, *(np.nextafter(middles, np.float32(way)) for way in (-np.inf, np.inf))])
        np.testing.assert_array_equal(host_conversions(f"widen_{name}", narrow, np.float32), wide)
        rounded = floats.astype(dtype).astype(np.float32)
        np.testing.assert_array_equal(host_conversions(f"round_to_{name}", floats, dtype), rounded)


COUNTED = """
func.func @counted(%Y: memref<8xf32>, %a: TYPE, %b: TYPE) {
  %one = arith.constant 1.0 : f32
  %c1 = arith.constant 1 : index
  %sum = arith.addf %a, %b : TYPE
  %count = arith.fptosi %sum : TYPE to i32
  %blocks = arith.index_cast %count : i32 to index
  tile.launch (%block) in (%blocks) {
    tile.store %one, %Y[%block] : memref<8xf32>
  }
  %ordered = arith.cmpf ogt, %a, %b : TYPE
  cf.assert %ordered, "a must be above b"
  tile.launch (%block) in (%c1) {
    tile.store %one, %Y[%block] {add} : memref<8xf32>
  }
  return
}"""


@pytest.mark.parametrize("type", ["f16", "bf16"])
@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
def test_a_grid_and_an_assertion_computed_in_a_narrow_float(target, type, tmp_path):
    """The sum is below 3, and rounds to it. The Ascend model runs the emitted launcher itself."""
    kernel, y = tilemlir.compile(COUNTED.replace("TYPE", type), target), np.zeros(8, np.float32)
    kernel.simulate(y, 2.0, 1 - 2.0 ** (-11 if type == "f16" else -8))
    assert y.tolist() == [2, 1, 1, 0, 0, 0, 0, 0]
    launcher = kernel.source.partition('extern "C" int counted')[2]
    assert launcher.rindex("return -1;") < launcher.index("counted_kernel")
    if target == "sm_80":
        (tmp_path / "kernel.cu").write_text(kernel.source)
        assert nvcc("-arch=sm_80", "-c", tmp_path / "kernel.cu", "-o", tmp_path / "kernel.o") == ""


def test_a_program_by_hand_fails_until_its_free_signal_is_put_in():
    path = EXAMPLES / "cuda_missing_free_signal.mlir"
    x, y = np.arange(128, dtype=np.float32).reshape(4, 32), np.zeros((4, 32), np.float32)
    with pytest.raises(tilemlir.SimulationError, match=rf"(?s)race on tile %buffer.*from {path.name}:41") as report:
        tilemlir.compile(path, "sm_90a").simulate(x, y)
    assert str(report.value).startswith("stream_copy_kernel: WAW race on tile %buffer (shared, byte 0)")
    fixed = tilemlir.compile(path.read_text().replace("// FIX:", ""), "sm_90a")
    fixed.simulate(x, y)
    assert (x == y).all() and fixed.cubin


def test_a_memref_behind_a_tensor_map_counts_as_written(tmp_path):
    """Our own output, read back, is a kernel written by hand."""

    assert tile_opt([str(kernel_path("add")), "--target=sm_90a", "-o", str(tmp_path / "add.mlir")]) == 0
    text = re.sub(r"(?s)\} else \{\n      (?! ).*\n    \}\n", "}\n", (tmp_path / "add.mlir").read_text())
    kernel, x = tilemlir.compile(text, "sm_90a"), np.ones((1024, 1024), np.float32)
    assert "add_general" not in kernel.source
    with pytest.raises(ValueError, match="%Z is written"):
        kernel.simulate(x, x.copy(), x)


def test_a_fragment_is_pinned_after_each_wait_but_not_twice_running():
    source = compiled(kernel_path("attention"), "sm_90a").source
    lines = re.findall(r"^ *([^/ ].*)", source, re.MULTILINE)
    assert not [line for line, following in pairwise(lines) if line.startswith("tl::pin(") and line == following]
    waits = re.split(r"tl::wgmma_wait<\d>", source)[1:]
    accumulators = "|".join(set(re.findall(r"tl::wgmma_m\w+\((\w+),", source)))
    first_reads = [found for text in waits if (found := re.match(rf"(?s)(.*?)\b({accumulators})\[r\]", text))]
    assert len(first_reads) > 4 and all(f"tl::pin({found[2]})" in found[1] for found in first_reads)
