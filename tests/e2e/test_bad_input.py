"""Awkward and wrong programs, from the text to the simulated result, on both vendors."""

import io
import mmap
import re
import sys
from functools import cache

import numpy as np
import pytest

import tilemlir
from tests.support.end_to_end import compiled, kernel_path
from tests.support.nvcc import nvcc
from tests.support.samples import EXAMPLES
from tilemlir.cli.opt import main as tile_opt
from tilemlir.cli.run import main as tile_run
from tilemlir.sim import progress
from tilemlir.sim.ascend import scheduler
from tilemlir.sim.ptx import machine

TARGETS = ["sm_90a", "dav-2201"]
VECTOR = "memref<?xf32>"


def function(parameters, body, host="", name="f", blocks="%c1"):
    """The body starts on line 6."""
    return f"""func.func @{name}({parameters}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  {host}
  tile.launch (%block) in ({blocks}) {{
    {body}
  }}
  return
}}
"""


def through(tile, source="%X[%c0]", dest="%Y[%c0]", types=(VECTOR, VECTOR)):
    return f"""%t = tile.alloc : {tile}
    tile.copy {source} to %t : {types[0]}, {tile}
    tile.copy %t to {dest} : {tile}, {types[1]}"""


def copy(name="f", host=""):
    return function(f"%X: {VECTOR}, %Y: {VECTOR}", through("!tile.buf<8xf32, shared>"), host, name)


def error_of(tool, capsys, *words):
    assert tool([*map(str, words)]) == 1
    printed = capsys.readouterr().err
    assert "Traceback" not in printed and "internal error" not in printed
    return printed


AWKWARD_NAMES = """
int class new this template operator and not NULL EOF INFINITY NAN M_PI errno stdin linux unix assert min max exp y1
tl std AscendC half float4 uint8_t size_t threadIdx blockIdx warpSize shared thread warp block_idx PIPE_V TL_ONLY
cudaSuccess status stream workspace workspace_bytes cores _ __device__ a.b a-b a_b $ 0 X_size0 P_tmpdir alloca
"""


@pytest.mark.parametrize("target", TARGETS)
def test_any_name_will_do(target, tmp_path):
    """Each is an argument, which the host adds up, and then a value in the kernel."""
    names = [*AWKWARD_NAMES.split(), "sqrt_fast", "sqrt_kernel", "sqrt__workspace_size"]

    def total(prefix, start):
        sums = [start, *(f"%{prefix}{at}" for at in range(len(names)))]
        return "\n".join(f"{sums[at + 1]} = arith.addf {sums[at]}, %{n} : f32" for at, n in enumerate(names)), sums[-1]

    (host, outside), (device, inside) = total("host", "%int"), total("device", "%loaded")
    body = f"""{through("!tile.buf<8xf32, shared>").replace("%t ", "%return ")}
    %loaded = tile.load %return[%c0] : !tile.buf<8xf32, shared>
    {device}
    %both = arith.addf {outside}, {inside} : f32
    tile.store %both, %Y[%c0] : {VECTOR}"""
    parameters = ", ".join([f"%X: {VECTOR}, %Y: {VECTOR}", *(f"%{name}: f32" for name in names)])
    kernel = tilemlir.compile(function(parameters, body, host, "sqrt"), target)
    x, y = np.full(8, 100, np.float32), np.zeros(8, np.float32)
    kernel.simulate(x, y, *range(len(names)))
    assert y.tolist() == [100 + 2 * sum(range(len(names))), *x[1:]] and 'extern "C" int sqrt_(' in kernel.source
    if target == "sm_90a":  # the launcher sees more headers than NVRTC does
        (tmp_path / "names.cu").write_text(kernel.source)
        assert nvcc("-gencode=arch=compute_90a,code=sm_90a", "-c", tmp_path / "names.cu", "-o", tmp_path / "o") == ""


FUNCTION_NAMES = {
    "main": "main_", "erfinvf": "erfinvf_", "normcdf": "normcdf_", "strlen": "strlen_", "switch": "switch_",
    "FILE": "FILE_", "tl": "tl_", '"3 d.copy"': "v3_d_copy", '"复制"': "u590du5236", '"加法"': "u52a0u6cd5",
}  # fmt: skip


@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
def test_a_function_may_have_any_name(target, tmp_path):
    text, output = "".join(function("%X: memref<1xf32>", "", name=name) for name in FUNCTION_NAMES), tmp_path / "all.cu"
    (tmp_path / "all.mlir").write_text(text, encoding="utf-8")
    assert tile_opt([str(tmp_path / "all.mlir"), f"--target={target}", "--emit=source", "-o", str(output)]) == 0
    assert re.findall(r'extern "C" int (\w+)', output.read_text()) == list(FUNCTION_NAMES.values())
    if target == "sm_80":
        assert nvcc("-arch=sm_80", "-c", output, "-o", tmp_path / "all.o") == ""
    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    tilemlir.compile(copy('"复制"'), target).simulate(x, y)
    assert (y == 1).all()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("first", "second", "name"), [("a.b", "a_b", "a_b"), ("f", "f_workspace_size", "f_work")])
def test_functions_whose_c_names_collide(target, first, second, name, tmp_path, capsys):
    (tmp_path / "two.mlir").write_text(copy(first) + copy(second))
    printed = error_of(tile_opt, capsys, tmp_path / "two.mlir", f"--target={target}", "--emit=source")
    assert f"two.mlir:12:1: error: @{second} and @{first} would both have the C name '{name}" in printed
    assert "two.mlir:1:1: note:" in printed


@pytest.mark.parametrize("target", TARGETS)
def test_chinese_text_and_an_awkward_message(target, tmp_path, capsys):
    check = f"%n = memref.dim %X, %c0 : {VECTOR} %ok = arith.cmpi sgt, %n, %c1 : index"
    check += r' cf.assert %ok, "长度 \"n\" > 1\n#error */ ??/ %s \\"  // 断言'
    path = tmp_path / "向量 复制 (1).mlir"
    path.write_bytes(("\ufeff// 复制一个向量\\\n" + copy(host=check)).replace("\n", "\r\n").encode())
    assert tile_run([str(path), f"--target={target}", "--arg", "8", "--arg", "8"]) == 0
    printed = error_of(tile_run, capsys, path, f"--target={target}", "--arg", "1", "--arg", "1")
    assert f"{path}:5:" in printed and '长度 "n" > 1\n#error */ ??/ %s \\\n' in printed
    kernel = tilemlir.compile(path, target)
    assert f"// {path.name}:8\n" in kernel.source and '// 长度 "n" > 1?#error */ ??? %s ?\n' in kernel.source
    mutant = kernel.with_source(re.sub(r"(?m)^.*(tl::mbarrier_wait\(\w+_ready|V_MTE3).*$", "", kernel.source))
    with pytest.raises(tilemlir.SimulationError, match=re.escape(f"(from {path.name}:")):
        mutant.simulate(np.ones(8, np.float32), np.ones(8, np.float32))


@pytest.mark.parametrize(("target", "capacity"), [("sm_80", 166912), ("sm_90a", 231424), ("dav-2201", 188160)])
def test_a_tile_that_cannot_fit(target, capacity, tmp_path, capsys):
    path = tmp_path / "big.mlir"
    path.write_text(function(f"%X: {VECTOR}, %Y: {VECTOR}", through("!tile.buf<262144xf32, shared>")))
    with pytest.raises(tilemlir.CompileError) as refusal:
        tilemlir.compile(path, target)
    assert all(part in str(refusal.value) for part in ("big.mlir:", "%t", "1048576", str(capacity)))
    assert error_of(tile_opt, capsys, path, f"--target={target}") == f"{refusal.value}\n"
    assert error_of(tile_run, capsys, path, f"--target={target}", "--arg=8", "--arg=8") == f"{refusal.value}\n"


def test_a_misaligned_offset_in_pinned_memory(tmp_path, capsys):
    whole, part = "!tile.buf<64xf32, ub>", "!tile.buf<8xf32, ub>"
    body = f"""%t = tile.alloc : {whole}
    %v = tile.slice %t[%c1] : {whole} to {part}
    tile.copy %X[%c0] to %v : {VECTOR}, {part}
    tile.copy %v to %Y[%c0] : {part}, {VECTOR}"""
    path = tmp_path / "pinned.mlir"
    path.write_text(function(f"%X: {VECTOR}, %Y: {VECTOR}", body))
    printed = error_of(tile_opt, capsys, path, "--target=dav-2201")
    assert re.search(r"pinned\.mlir:8:5: error: %v starts 4 bytes into a row of %t, .* multiple of 32", printed)
    assert re.search(r"pinned\.mlir:6:\d+: error: .*ub", error_of(tile_opt, capsys, path, "--target=sm_90a"))
    path.write_text(path.read_text().replace(" ub>", " shared>"))
    assert tile_run([str(path), "--target=dav-2201", "--arg=8", "--arg=8"]) == 0


def test_carriage_returns_alone_end_a_comment():
    x, y = np.ones(8, np.float32), np.zeros(8, np.float32)
    tilemlir.interpret(f"// a comment\n{copy()}".replace("\n", "\r"), x, y)
    assert (y == 1).all()


def sparse(shape, strides, dtype=np.float32):
    """An array whose pages exist only once they are touched. Strides are in elements."""
    width = np.dtype(dtype).itemsize
    size = (1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))) * width
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000))
    return np.ndarray(shape, dtype, memory, strides=[stride * width for stride in strides])


@cache
def far_copy(target, rank):
    """A window at (%from, ...) of X goes to (%to, ...) of Y, and so does the element just before it."""
    array = "memref<?x?xi8, strided<[?, 1]>>" if rank == 2 else "memref<?xi8>"
    tile, rest = f"!tile.buf<{'2x' * (rank - 1)}32xi8, shared>", ", %c0" * (rank - 1)
    body = f"""{through(tile, f"%X[%from{rest}]", f"%Y[%to{rest}]", (array, array))}
    %earlier = arith.subi %from, %c1 : index
    %before = arith.subi %to, %c1 : index
    %x = tile.load %X[%earlier{rest}] : {array}
    tile.store %x, %Z[%before{rest}] : {array}"""
    text = function(f"%X: {array}, %Y: {array}, %Z: {array}, %from: index, %to: index", body)
    return tilemlir.compile(text, target)


@pytest.mark.parametrize("target", ["sm_80", *TARGETS])
@pytest.mark.parametrize("pitch", [2**31 + 64, 2**31 + 1, 2**30], ids=["aligned", "odd", "only its multiples"])
def test_strides_beyond_32_bits(target, pitch):
    x, y, z = (sparse((5, 32), (pitch, 1), np.int8) for _ in range(3))
    x[...] = np.arange(160).reshape(5, 32) % 100 + 1
    far_copy(target, 2).simulate(x, y, z, 3, 3)
    assert (y[3:] == x[3:]).all() and not y[:3].any()
    assert z[2, 0] == x[2, 0] and np.count_nonzero(z) == 1


@pytest.mark.parametrize("target", ["sm_80", *TARGETS])
def test_offsets_beyond_32_bits(target):
    x, y, z = (sparse((2**32 + 52,), (1,), np.int8) for _ in range(3))
    x[-21:], start = np.arange(1, 22), 2**31 + 32
    y[start : start + 33] = -1
    with pytest.warns(match="%Y has over 67108864 elements, so only the emitted code is checked"):
        far_copy(target, 1).simulate(x, y, z, 2**32 + 32, start)
    assert y[start : start + 33].tolist() == [*range(2, 22), *[0] * 12, -1] and z[start - 1] == 1


@pytest.mark.parametrize("target", ["sm_80", *TARGETS])
def test_a_far_offset_does_not_wrap_into_a_small_array(target):
    x, y, z = np.ones((4, 32), np.int8), np.full((4, 32), 7, np.int8), np.full((4, 32), 7, np.int8)
    for start, to in ((1, 2**32 + 1), (1, -(2**32) + 1), (2**32 + 1, 1)):
        far_copy(target, 2).simulate(x, y, z, start, to)
        assert y[:, 0].tolist() == ([7, 0, 0, 7] if to == 1 else [7] * 4) and z[0, 0] == (0 if to == 1 else 7)


def endless():
    body = f"""%t = tile.alloc : !tile.buf<8xf32, shared>
    scf.for %trip = %c0 to %trips step %c1 {{
      tile.copy %X[%c0] to %t : {VECTOR}, !tile.buf<8xf32, shared>
      tile.copy %t to %Y[%c0] {{add}} : !tile.buf<8xf32, shared>, {VECTOR}
    }}"""
    return function(f"%X: {VECTOR}, %Y: {VECTOR}, %trips: index", body)


@pytest.mark.filterwarnings("ignore:.*only the emitted code is checked")
@pytest.mark.parametrize("target", TARGETS)
def test_a_runaway_simulation_stops(target, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(machine, "IDLE_STEP_LIMIT", 5000)
    monkeypatch.setattr(scheduler, "MOST_MESSAGES", 500)
    with pytest.raises(tilemlir.SimulationError, match=r"(?s)does not (seem to )?end.*\(from <string>:\d+\)"):
        tilemlir.compile(endless(), target).simulate(np.ones(8, np.float32), np.ones(8, np.float32), 2**60)
    (tmp_path / "endless.mlir").write_text(endless())
    printed = error_of(
        tile_run, capsys, tmp_path / "endless.mlir", f"--target={target}", "--arg=8", "--arg=8", f"--arg={2**60}"
    )
    assert f"endless.mlir:7:5: error: {2**60} trips would take hours" in printed


def test_the_interpreter_refuses_an_endless_grid_or_point():
    with pytest.raises(tilemlir.SimulationError, match=f"{2**40} blocks would take hours"):
        tilemlir.interpret(function("%n: index", "", blocks="%n"), 2**40)
    loop = "tile.parallel (%i) in (4) {\n scf.for %trip = %i to %n step %c1 {}\n}"
    with pytest.raises(tilemlir.SimulationError, match=f"{2**40} trips would take hours"):
        tilemlir.interpret(function("%n: index", loop), 2**40)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("target", [*TARGETS, None])
@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_a_long_simulation_shows_progress_on_a_terminal_only(target, stream, monkeypatch):
    args = [np.ones(shape, np.float16) for shape in ((256, 512), (512, 512), (256, 512))]
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    if target is None:
        tilemlir.interpret(kernel_path("gemm_relu"), *args)
    else:
        compiled(kernel_path("gemm_relu"), target).simulate(*args, cores=4)
    activities = ["interpreting", *["simulating gemm_relu_fast"] * (target is not None)]
    shown = "".join(rf"(\r{activity}: (block|core) [1-4] of 4, \d+ s *)+\r +\r" for activity in activities)
    assert re.fullmatch(shown if stream is Terminal else "", sys.stderr.getvalue())


@pytest.mark.parametrize(
    ("target", "name", "shape"), [("sm_90a", "cuda", "4x32"), ("dav-2201", "ascend", "4096")], ids=TARGETS
)
def test_tile_run_simulates_a_kernel_written_by_hand(target, name, shape, tmp_path, capsys):
    path, words = EXAMPLES / f"{name}_missing_free_signal.mlir", [f"--target={target}", *[f"--arg={shape}"] * 2]
    assert "race on tile %buffer" in error_of(tile_run, capsys, path, *words)
    (tmp_path / "fixed.mlir").write_text(path.read_text().replace("// FIX:", ""))
    assert tile_run([str(tmp_path / "fixed.mlir"), *words]) == 0
    assert "no report from the checker; not compared" in capsys.readouterr().out
