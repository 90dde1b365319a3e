"""The switch that runs TileLang's own tests and scripts. It changes the whole process, so each test starts one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

ROOT = Path(__file__).resolve().parents[2]
REPOSITORY = ROOT / "examples/tilelang_repository"


def python(*arguments):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=REPOSITORY)


def run_pytest(*arguments):
    return python("-m", "pytest", "-p", "tilemlir.as_tilelang.pytest_plugin", "-p", "no:cacheprovider", *arguments)


@pytest.mark.parametrize(("target", "outcome"), [("sm_90a", "2 passed, 1 skipped"), ("sm_100a", "3 passed")])
def test_a_repository_passes_its_own_tests(target, outcome):
    done = run_pytest(f"--tilemlir-target={target}", "test_kernels.py")
    assert f" {outcome} in " in done.stdout, done.stdout


def test_without_the_flag_nothing_changes():
    assert "No module named 'tilelang'" in run_pytest("test_kernels.py").stdout


def test_an_unknown_chip():
    assert "--tilemlir-target: unknown target 'h100'" in run_pytest("--tilemlir-target=h100").stderr


NEAR_ONE = 1 + 2.0**-13
ERROR = 2.0**-26
"""What its square loses in float32."""


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, square: x * x - square, ERROR),
        (lambda x, square: -square + NEAR_ONE * x, ERROR),
        (lambda x, square: square - torch.mul(x, x), -ERROR),
        (lambda x, square: (x * x).add_(1) - square, 1),
        (lambda x, square: x * 1e38 * 10 + 1, float("inf")),
    ],
)
def test_a_compiled_reference_fuses_as_on_a_card(function, expected):
    from tilemlir.as_tilelang.contraction import contracting

    x = torch.full((2,), NEAR_ONE, requires_grad=True)
    result = contracting(None, dynamic=True)(function)(x, 1 + 2.0**-12)
    assert result.dtype == torch.float32 and result.tolist() == [expected] * 2
    assert torch.equal(*(torch.autograd.grad(each.sum(), x)[0] for each in (result, function(x, 1.0))))


SCRIPT = """
import sys
import pytest, torch
import tilelang, tilelang.language as T
from tilelang import tvm
from tilelang.contrib import nvcc
from tilelang.jit.kernel import JITKernel
from kernels import scale_rows

assert sys.argv[1:] == ["--target", "its own"]
assert nvcc.get_target_compute_version() == "9.0" and torch.cuda.get_device_capability() == (9, 0)
assert isinstance(scale_rows(8), JITKernel) and scale_rows(8).target == "dav-3510" and callable(tilelang.jit)

host = torch.ones(2, 8)
x = host.cuda()
before = x.cpu()
assert x.is_cuda and x.cuda() is x and x.to("cuda:0") is x
scale_rows(8)(x, torch.full((2,), 3.0, device="cuda"), x.new_empty(2, 8, device=torch.device("cuda")), None)
x += 1
assert host.sum() == before.sum() == 16, "a move between the host and the card is a copy"

@tilelang.jit
def ones():
    Y = T.empty((4,), T.int32)
    with T.Kernel(1):
        T.fill(Y, 1)
    return Y

assert ones().tolist() == [1] * 4

from tilelang.carver.arch import driver
from tvm import tirx

@T.prim_func
def nibbles(X: T.Tensor((1,), "uint32"), Y: T.Tensor((8,), "int32")):
    with T.Kernel(1):
        for i in T.serial(8):
            bits = X[0] >> tirx.Cast("uint32", i * 4) & tirx.const(15, "uint32")
            Y[i] = tirx.Select(tirx.all(bits > 0, bits < 9), bits, tirx.const(-1))

words = torch.tensor([0x9081], dtype=torch.uint32)
assert tilelang.compile(nibbles, out_idx=1)(words).tolist() == [1, 8] + [-1] * 6
assert driver.get_num_sms() == 132

@T.prim_func
def count_threads(Count: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=8):
        T.atomic_add(Count[0], 1)

JITKernel(count_threads, target="sm_80")(count := torch.zeros(1, dtype=torch.int32))
assert count == 8
with pytest.raises(Exception, match="tilelang.tvm.tirx.Var is not supported: .* inside of its compiler"):
    tvm.tirx.Var("i", "int32")
with pytest.raises(RuntimeError, match="no clock"):
    tilelang.profiler.do_bench(ones)
print("done")
"""


def test_a_script(tmp_path):
    (tmp_path / "kernels.py").write_text((REPOSITORY / "kernels.py").read_text())
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python("-m", "tilemlir.as_tilelang", "--target", "dav-3510", tmp_path / "script.py", "--target", "its own")
    assert (done.stdout, done.stderr) == ("done\n", "")
