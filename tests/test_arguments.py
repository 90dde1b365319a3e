"""The checks that a call from Python makes, and the forms that a program may take."""

import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from tests.support.samples import EXAMPLES
from tilemlir import CompileError, interpret
from tilemlir.driver.loading import load_module, select_function
from tilemlir.ir.arguments import ArrayInfo, Signature

TEXT = """
!in = memref<?x4xf32>
!out = memref<?x?xf32, strided<[?, 1]>>
func.func @f(%X: !in, %Also: !in, %Y: !out, %n: index) {
  tile.launch (%b) in (%n) {
    %v = tile.load %X[%b, %b] : !in
    tile.store %v, %Y[%b, %b] : !out
  }
  return
}
"""
SIGNATURE = Signature.of(select_function(load_module(TEXT)))


def zeros(*shape):
    return np.zeros(shape, np.float32)


def read_only(array):
    array.flags.writeable = False
    return array


def call(**changes):
    return list(({"X": zeros(2, 4), "Also": zeros(2, 4), "Y": zeros(2, 4), "n": 2} | changes).values())


def test_signature():
    x, also, y, n = SIGNATURE.parameters
    assert (x.name, x.dtype, x.shape, x.strides) == ("%X", np.float32, (None, 4), None)
    assert (y.strides, n.dtype) == ((None, 1), np.int64)
    assert [x.written, also.written, y.written] == [False, False, True]


@pytest.mark.parametrize(
    ("args", "kind", "message"),
    [
        (call()[:2], TypeError, "@f(%X, %Also, %Y, %n) takes 4 arguments, got 2"),
        (call(X=[[0.0] * 4]), TypeError, "argument %X: expected a NumPy array, got list"),
        (call(X=np.zeros((2, 4))), TypeError, "argument %X: expected elements of float32, got float64"),
        (call(X=np.zeros((2, 4), np.dtype("f4").newbyteorder())), TypeError, "argument %X: expected elements"),
        (call(X=zeros(4)), ValueError, "argument %X: expected rank 2, got the shape (4,)"),
        (call(X=zeros(2, 5)), ValueError, "argument %X: expected the shape (?, 4), got (2, 5)"),
        (call(X=zeros(4, 2).T), ValueError, "row-major array, with strides of (4, 1) elements, got (1, 2)"),
        (call(Y=zeros(2, 8)[:, ::2]), ValueError, "argument %Y: expected strides of (?, 1) elements, got (8, 2)"),
        (call(Y=zeros(2, 4)[::-1]), ValueError, "argument %Y: strides cannot be negative"),
        (call(X=np.zeros(33, np.uint8)[1:].view(np.float32).reshape(2, 4)), ValueError, "%X: its elements are not"),
        (call(Y=read_only(zeros(2, 4))), ValueError, "argument %Y: the kernel writes it, but the array is read-only"),
        (call(Y=as_strided(zeros(8), (2, 4), (8, 4))), ValueError, "strides (2, 1) make elements overlap"),
        (call(n=2.0), TypeError, "argument %n: expected an integer, got float"),
        (call(n=True), TypeError, "argument %n: expected an integer, got bool"),
        (call(n=2**63), ValueError, "argument %n: 9223372036854775808 is outside the range"),
    ],
)
def test_wrong_arguments(args, kind, message):
    with pytest.raises(kind, match=re.escape(message)):
        interpret(TEXT, *args)


def test_a_written_argument_may_interleave_with_another_but_not_overlap_it():
    whole = zeros(1, 12)
    grid = zeros(3, 8)
    grid[1, :4] = 5
    with pytest.raises(ValueError, match="argument %Y is written, so it must not overlap %X"):
        interpret(TEXT, *call(X=whole[:, :4], Y=whole[:, 3:]))
    interpret(TEXT, *call(X=grid[1:2, :4], Also=grid[1:2, :4], Y=grid[:, 4:]))
    assert grid[0, 4] == 5


def test_strides_that_are_never_stepped_along_are_ignored():
    x, also, y, _ = SIGNATURE.check(call(X=read_only(zeros(3, 8))[::4, :4], Also=zeros(0, 8)[:, ::2], Y=zeros(1, 3).T))
    assert (x.element_strides, also.element_strides, y.element_strides) == ((4, 1), (4, 1), (1, 1))


def test_device_arrays_are_checked_by_address_alone():
    def at(address):
        return ArrayInfo(address, np.dtype(np.float32), (2, 4), (16, 4))

    assert SIGNATURE.check([4096, 4096, 4128, 1], describe=at)[2].address == 4128
    with pytest.raises(ValueError, match="must not overlap"):
        SIGNATURE.check([4096, 4096, 4124, 1], describe=at)


def scalar(kind, value):
    module = load_module(f"func.func @f(%s: {kind}) {{\nreturn\n}}")
    return Signature.of(select_function(module)).check([value])[0]


def test_scalars_take_their_parameters_type():
    assert repr(scalar("i8", np.int64(-128))) == repr(np.int8(-128))
    assert scalar("i1", True) is np.True_
    assert repr(scalar("f16", 2049)) == repr(np.float16(2048))
    assert repr(scalar("f32", ml_dtypes.bfloat16(-np.inf))) == repr(np.float32(-np.inf))


@pytest.mark.parametrize(
    ("kind", "value", "error"),
    [("i8", 128, ValueError), ("i1", 2, ValueError), ("f16", 1e5, ValueError), ("f32", "1", TypeError)],
)
def test_wrong_scalars(kind, value, error):
    with pytest.raises(error, match="argument %s"):
        scalar(kind, value)


def test_choosing_a_function():
    module = load_module("func.func @one() {\nreturn\n}\nfunc.func @two() {\nreturn\n}")
    assert select_function(module, "two").sym_name.data == "two"
    with pytest.raises(ValueError, match="choose one as the entry: one, two"):
        select_function(module)
    with pytest.raises(ValueError, match="no function 'three'; it has one, two"):
        select_function(module, "three")
    with pytest.raises(CompileError, match=r"no func\.func"):
        interpret("")


def test_forms_of_a_program(tmp_path):
    module = load_module(EXAMPLES / "kernels" / "add.mlir")
    copy = load_module(module)
    assert copy is not module and copy.is_structurally_equivalent(module)
    with pytest.raises(CompileError, match=re.escape("pass Path('add.mlir')")):
        load_module("add.mlir")
    with pytest.raises(CompileError, match="cannot read"):
        load_module(tmp_path / "missing.mlir")
    with pytest.raises(TypeError, match="not bytes"):
        load_module(b"")
