import io
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.runtime.programs import TWO_STEPS
from tests.support.end_to_end import kernel_path
from tilemlir.api.kernel import Kernel
from tilemlir.cli.comparison import compare
from tilemlir.cli.run import main
from tilemlir.cli.values import make_arguments
from tilemlir.driver.loading import load_module, select_function
from tilemlir.ir.arguments import Signature

GEMM = [str(kernel_path("gemm_relu")), "--target=sm_90a"]


def arguments(*texts):
    return [word for text in texts for word in ("--arg", str(text))]


SMALL = arguments("8x16", "16x24", "8x24")


def function_of(parameters, body=""):
    return select_function(load_module(f"func.func @f({parameters}) {{\n{body}\nreturn\n}}"))


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_gemm(capsys, target):
    assert main([GEMM[0], f"--target={target}", "--cores=2", *arguments("200x72", "72x264", "200x264")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("%C: 52800 elements, largest error")
    assert lines[1].startswith(f"ok: @gemm_relu for {target}, simulated")


def test_on_a_device(capsys, stub):
    assert main([*GEMM, "--device", *SMALL]) == 0
    assert "run on the GPU" in capsys.readouterr().out
    assert len(stub.launches) == 1


def test_standard_input_an_entry_a_file_and_scalars(capsys, monkeypatch, tmp_path):
    program = TWO_STEPS + "func.func @other() {\n  return\n}"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(program.encode())))
    np.save(tmp_path / "x.npy", np.ones((64, 9), np.float32).T)
    values = arguments(tmp_path / "x.npy", "9x64", "9x64", "-1e-3", "0.5", "-7", "true", "9")
    assert main(["-", "--target=sm_90a", "--entry=two_steps", *values]) == 0
    assert "%Y: 576 elements" in capsys.readouterr().out


def test_remarks(capsys, tmp_path):
    (path := tmp_path / "steps.mlir").write_text(
        kernel_path("gemm_relu").read_text().replace("!acc\n    }", "!acc\n    } {tile.stages = 100}", 1)
    )
    assert main([str(path), "--target=sm_90a", *SMALL]) == 0
    assert capsys.readouterr().err == ""
    assert main([str(path), "--target=sm_90a", "--remarks", *SMALL]) == 0
    assert f"{path}:26:5: remark: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("position", "message"),
    [
        (2, "%C differs from the interpreter in 1 of 192 elements"),
        (0, "%A has changed, though the program only reads it"),
    ],
)
def test_a_wrong_result_fails(capsys, monkeypatch, position, message):
    simulate = Kernel.simulate

    def spoil(kernel, *args, cores):
        simulate(kernel, *args, cores=cores)
        args[position][3, 5] += 0.5

    monkeypatch.setattr(Kernel, "simulate", spoil)
    assert main([*GEMM, *SMALL]) == 1
    output = capsys.readouterr()
    assert message in output.err
    assert "ok" not in output.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([GEMM[0]], "--target is required"),
        (["-", "--reference=-"], "cannot both be standard input"),
        ([*GEMM, "--reference=missing.mlir"], "cannot read 'missing.mlir'"),
        (["missing.mlir", "--target=sm_90a"], "missing.mlir"),
        ([GEMM[0], "--target=sm_1"], "unknown target 'sm_1'"),
        ([*GEMM, "--entry=g"], "no function 'g'"),
        ([*GEMM, "--arg"], "expected one argument"),
        ([*GEMM, *arguments("8x8")], "@gemm_relu(%A, %B, %C) needs 3 --arg, got 1"),
        ([*GEMM, *arguments("8x8", "8x-8", "8x8")], "argument %B: expected a shape such as 200x72"),
        ([*GEMM, *arguments("8x8", "8", "8x8")], "argument %B: expected rank 2"),
        ([*GEMM, *arguments("8x8", "missing.npy", "8x8")], "argument %B: cannot read 'missing.npy'"),
        ([*GEMM, *arguments("8x8", "99999999999x99999999999", "8x8")], "argument %B: "),
        ([*GEMM, "--cores=0", *SMALL], "cores: 0 is outside"),
        ([*GEMM, "--cores=2", "--device"], "not allowed with"),
        ([GEMM[0], "--target=dav-2201", "--device", *SMALL], "--device runs only on NVIDIA GPUs"),
    ],
)
def test_a_bad_command_gives_one_error(capsys, words, message):
    assert main(words) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("error: ") == 1
    assert "internal" not in error


def test_the_exit_status_of_the_program():
    done = subprocess.run([sys.executable, "-m", "tilemlir.cli.run", *GEMM], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: @gemm_relu(%A, %B, %C) needs 3 --arg, got 0\n")


def test_values_follow_their_types(tmp_path):
    np.save(tmp_path / "raw.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    np.save(tmp_path / "wide.npy", np.array([1.5, -2], np.float32))
    types = "%a: memref<?xbf16>, %b: memref<?xbf16>, %c: memref<?x?xi8, strided<[10, 1]>>, %d: memref<f32>"
    signature = Signature.of(function_of(types))
    a, b, c, d = args = make_arguments(signature, [f"{tmp_path}/raw.npy", f"{tmp_path}/wide.npy", "3x4", ""])
    signature.check(args)
    assert a.tolist() == b.tolist() == [1.5, -2]
    assert (c.strides, d.shape) == ((10, 1), ())


def test_values_that_cannot_be_read(tmp_path):
    (tmp_path / "text.npy").write_text("not an array")
    signature = Signature.of(function_of("%a: memref<?xf32>, %n: index"))
    with pytest.raises(ValueError, match=r"argument %a: .* is not a \.npy file"):
        make_arguments(signature, [f"{tmp_path}/text.npy", "1"])
    with pytest.raises(ValueError, match=r"argument %n: expected a number of the type int64, got '1\.5'"):
        make_arguments(signature, ["1", "1.5"])


@pytest.mark.parametrize(
    ("body", "dtype", "got", "expected", "wrong"),
    [
        ("", np.float32, [1.00001, 1.001], [1, 1], 1),
        ("", np.float16, [1.001, 1.01], [1, 1], 1),
        ("%y = arith.truncf %x : f32 to f16", np.float32, [1.001, 1.01], [1, 1], 1),
        ("", np.float32, [np.nan, np.inf, np.nan, 1, np.inf, 1], [np.nan, np.inf, 1, np.nan, -np.inf, 1], 3),
        ("", np.float32, [0, 1e-30], [0, 0], 1),
        ("", np.int32, [5, 6], [5, 5], 1),
        ("", np.int64, [2**62 + 1], [2**62], 1),
        ("%y = arith.fptosi %x : f32 to i32", np.int32, [6, 7], [5, 5], 1),
        ("", np.float32, [], [], 0),
    ],
)
def test_the_tolerance_follows_what_the_program_rounds_to(body, dtype, got, expected, wrong):
    assert compare(function_of("%x: f32", body), np.array(got, dtype), np.array(expected, dtype)).wrong == wrong
