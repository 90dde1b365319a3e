"""What front ends emit, by way of the interpreter. tests/examples/test_linalg_front_ends.py simulates it."""

import pickle
import time

import numpy as np
import pytest

import tilemlir
from tests.linalg.front_ends import CASES, MAPS, check
from tilemlir.cli import run
from tilemlir.driver.loading import load_module
from tilemlir.ir.printing import print_module


@pytest.mark.parametrize("name", CASES)
def test_a_function_gives_numpys_answer(name):
    check(name, tilemlir.interpret)


def test_an_assertion_in_a_body_fails_before_anything_is_stored():
    text, (ids, *others), (wanted,) = CASES["checked_gather"]()
    ids[4], result = 0, np.full_like(wanted, 77)
    with pytest.raises(tilemlir.SimulationError, match="ids start at 1"):
        tilemlir.interpret(MAPS + text, ids, *others, result)
    assert (result == 77).all()


def test_a_slice_past_the_end_is_refused_at_the_call():
    text, (x, start, _), (_, *others) = CASES["slices"]()
    with pytest.raises(ValueError, match=r"a slice of \? elements from 1 in steps of 2 must lie within"):
        tilemlir.interpret(text, x, start, 5, np.empty((5, 20), np.float32), *others)


def test_only_a_chip_without_f64_computes_it_in_f32_and_says_so():
    text = CASES["sum_through_f64"]()[0]
    hopper, ascend = (tilemlir.compile(text, target) for target in ("sm_90a", "dav-2201"))
    assert "f64" in hopper.ir and "f64" not in ascend.ir
    assert any("computed in f32" in remark.message for remark in ascend.remarks)


def test_f64_arrays_are_never_narrowed():
    with pytest.raises(tilemlir.CompileError, match="f64"):
        tilemlir.compile(CASES["f64_arrays"]()[0], "dav-2201")


def test_a_kernel_keeps_its_constants(tmp_path):
    text, arguments, wanted = CASES["constants_in_wrappers"]()
    kernel = pickle.loads(pickle.dumps(tilemlir.compile(text, "sm_90a", out_idx=[-3, -2, -1])))
    np.testing.assert_allclose(kernel.simulate(*arguments, cores=1)[0], wanted[0], atol=1e-5)
    (path := tmp_path / "model.mlir").write_text(text)
    assert run.main([str(path), "--target=sm_90a", *(f"--arg={shape}" for shape in ("5x8", "5x3", "3", "2"))]) == 0


def test_gathered_rows_are_copied_whole():
    text = print_module(load_module(MAPS + CASES["checked_gather"]()[0]))
    assert "tile.copy %table[" in text and "tile.load %table[" not in text


def test_a_large_constant_of_one_value_is_read_quickly_and_takes_no_argument():
    alias, started = "!mask = tensor<32x4096x4096xi1>", time.process_time()
    module = load_module(
        f"{alias} func.func @f() -> !mask {{ %m = arith.constant dense<true> : !mask return %m : !mask }}"
    )
    assert time.process_time() - started < 10 and "tile.contents" not in print_module(module)


def test_weights_do_not_count_towards_the_limit_on_a_file(tmp_path):
    table, got = np.arange(9 * 2**18, dtype=np.float32), np.empty(4, np.float32)
    (path := tmp_path / "model.mlir").write_text(f"""
    func.func @f() -> tensor<4xf32> {{
      %all = arith.constant dense_resource<table> : tensor<{table.size}xf32>
      %last = tensor.extract_slice %all[{table.size - 4}] [4] [1] : tensor<{table.size}xf32> to tensor<4xf32>
      return %last : tensor<4xf32>
    }}
    {{-# dialect_resources: {{ builtin: {{ table: "0x04000000{table.tobytes().hex()}" }} }} #-}}""")
    tilemlir.interpret(path, got)
    assert path.stat().st_size > 2**24 and (got == table[-4:]).all()
