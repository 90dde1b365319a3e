"""The cube core's instructions. A fractal is 16 rows of 32 bytes; `height` is the rows in a column of an NZ tile."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

from xdsl.dialects.builtin import FloatAttr, bf16, f16, f32, i1, i8, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import Operand, irdl_op_definition, operand_def, opt_attr_def, opt_operand_def, traits_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.ascend.base import (
    FRACTAL_BYTES,
    FRACTAL_ROWS,
    GM,
    INTEGER,
    TENSOR,
    AscendOp,
    TransferOp,
    per_block,
    position_of,
)
from tilemlir.dialects.tile import BufType, constant_int, element_type_of, fields
from tilemlir.dialects.tile.elements import f8E4M3FN, f8E5M2
from tilemlir.dialects.tile.plain import Ordered
from tilemlir.dialects.tile.traits import DeclaredEffects, InLaunch, KnownAttributes

_FP8 = (f8E4M3FN, f8E5M2)
ACCUMULATORS: dict[Attribute, Attribute] = {f16: f32, bf16: f32, f32: f32, i8: i32, f8E4M3FN: f32, f8E5M2: f32}
CONVERSIONS: dict[tuple[Attribute, Attribute], str] = {
    (f32, f32): "NoQuant",
    (i32, i32): "NoQuant",
    (f32, f16): "F322F16",
    (f32, bf16): "F322BF16",
}
"""The `quantPre` of Fixpipe, for each pair of types that it converts without a scale."""
SCALED_CONVERSIONS: dict[tuple[Attribute, Attribute], str] = {
    (f32, i8): "QF322B8_PRE",
    (i32, i8): "REQ8",
    (i32, f16): "DEQF16",
}
COLUMN_CONVERSIONS: dict[tuple[Attribute, Attribute], str] = {
    (i32, f16): "VDEQF16",
    (i32, bf16): "VQS322BF16_PRE",
    (f32, f16): "VQF322F16_PRE",
    (f32, bf16): "VQF322BF16_PRE",
}
_MOST_BIASES = 1024
MX_BLOCK = 32
"""The elements along K that share a scale."""
MAX_NZ_HEIGHT = 16384
MAX_ND_PITCH = 65535
KEEP_UNIT_FLAGS, TURN_UNIT_FLAGS = 2, 3
"""With either as its `unit_flag`, Mmad waits for each fractal of L0C to be read, and Fixpipe for it to be written.
With the second, the op then hands the fractal over."""


def is_fixpipe_scale(scale: float) -> bool:
    """Whether it is a normal f32 with 10 bits of fraction."""
    return 2.0**-126 <= abs(scale) < 2.0**128 and (math.frexp(scale)[0] * 2**11).is_integer()


def _verify_unit_flag(op: AscendOp, flag: SSAValue | None) -> None:
    if flag is not None and (mode := constant_int(flag)) not in (None, 0, KEEP_UNIT_FLAGS, TURN_UNIT_FLAGS):
        raise VerifyException(f"'unit_flag' of {op.name} is 0, {KEEP_UNIT_FLAGS} or {TURN_UNIT_FLAGS}, not {mode}")


@irdl_op_definition
class Nd2NzOp(TransferOp):
    """Rows of GM become fractals in L1, on MTE2. The rest of each row's last 32-byte block becomes zero."""

    name = "ascend.nd2nz"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    height = fields.integer(range(1, MAX_NZ_HEIGHT + 1))
    uncached = fields.flag()

    def verify_(self) -> None:
        self.require_path("cube", GM, "l1")
        self.require_range("rows", 0, self.height)
        self.require_range("columns", 0, 65535)
        self.require_range("gm_pitch", 0, 2**63 - 1)


@irdl_op_definition
class CopyNzOp(TransferOp):
    """Fractals go from GM to L1 as they are, on MTE2: `rows` runs of `columns` elements each fill one column of L1."""

    name = "ascend.copy_nz"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    height = fields.integer(range(1, MAX_NZ_HEIGHT + 1))

    def verify_(self) -> None:
        self.require_path("cube", GM, "l1")
        self.require_range("rows", 0, 4095)
        self.require_range("columns", 0, self.height * per_block(self.src))
        self.require_range("gm_pitch", 0, 2**63 - 1)
        for name in ("columns", "gm_pitch"):
            self.require_multiple(name, per_block(self.src))


class OperandFill(AscendOp):
    WRITES: ClassVar[tuple[str, ...]] = ("dst",)
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())


@irdl_op_definition
class ZeroOutsideOp(OperandFill):
    """Zeroes what `ascend.nd2nz` of `rows` x `columns` leaves of a `tile_rows` x `tile_columns` tile, on MTE2."""

    name = "ascend.zero_outside"
    dst = operand_def(BufType)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    tile_rows = fields.integer()
    tile_columns = fields.integer(range(1, 65536))
    height = fields.integer(range(1, MAX_NZ_HEIGHT + 1))

    def verify_(self) -> None:
        self.require_places("cube", dst=["l1"])
        self.require_range("tile_rows", 1, self.height)
        self.require_range("rows", 0, self.tile_rows)
        self.require_range("columns", 0, self.tile_columns)


@irdl_op_definition
class FillBlocksOp(OperandFill):
    """Fill: `repeats` runs of `blocks`, `gap` apart. A block is 32 bytes of L1 (MTE2) or a fractal of L0 (MTE1)."""

    name = "ascend.fill_blocks"
    dst = operand_def(BufType)
    value = operand_def()
    repeats = fields.integer(range(32768))
    blocks = fields.integer(range(32768))
    gap = fields.integer(range(32768))

    def verify_(self) -> None:
        self.require_places("cube", dst=["l1", "l0a", "l0b"])
        self.require_scalar("value", self.dst)


class FractalLoad(TransferOp):
    """L1 to L0A or L0B, on MTE1. `src_stride` runs from start to start and `dst_gap` from end to start."""

    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    repeats = fields.integer(range(256))
    src_stride = fields.integer(range(65536))
    dst_gap = fields.integer(range(65536))

    def verify_(self) -> None:
        self.require_path("cube", "l1", "l0a", "l0b")


@irdl_op_definition
class Load2dOp(FractalLoad):
    """LoadData of `repeats` fractals, each transposed if `transpose` is set."""

    name = "ascend.load_2d"
    transpose = fields.flag()

    def verify_(self) -> None:
        super().verify_()
        if self.transpose:
            self.require_element("src", (f16, bf16))


@irdl_op_definition
class LoadTransposedOp(FractalLoad):
    """LoadDataWithTranspose of `repeats` squares. `src_stride` counts squares; the gaps count fractals."""

    name = "ascend.load_transposed"
    fractal_gap = fields.integer(range(65536))


@irdl_op_definition
class Load3dOp(TransferOp):
    """LoadData with a 1x1 window: `rows` x `columns` of an NZ tile, from `first_row`, in one call on MTE1.

    On the way to L0B it always transposes.
    """

    name = "ascend.load_3d"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    first_row = operand_def(INTEGER)
    rows = fields.integer()
    columns = fields.integer(range(1, 65536))
    height = fields.integer(range(1, 32768))
    transpose = fields.flag()

    def verify_(self) -> None:
        self.require_path("cube", "l1", "l0a", "l0b")
        if position_of(self.dst) == "l0b" and not self.transpose:
            raise VerifyException("ascend.load_3d always transposes on the way to l0b, so it needs 'transpose'")
        if self.transpose:
            self.require_element("src", (f16, bf16, f32, i32))
        self.require_range("rows", 1, self.height)
        self.require_multiple("rows", FRACTAL_ROWS)
        self.require_range("first_row", 0, self.height - self.rows)
        self.require_multiple("columns", per_block(self.src))


@irdl_op_definition
class LoadBlockOp(TransferOp):
    """LoadData with LoadData2DParamsV2, on MTE1: `down` x `across` fractals of an NZ tile, transposed as a whole.

    The strides count the fractals from one column to the next.
    """

    name = "ascend.load_block"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    down = fields.integer(range(1, 256))
    across = fields.integer(range(1, 256))
    src_stride = fields.integer(range(1, 65536))
    dst_stride = fields.integer(range(1, 65536))
    transpose = fields.flag()

    def verify_(self) -> None:
        self.require_path("cube", "l1", "l0a", "l0b")
        if self.transpose and per_block(self.src) != FRACTAL_ROWS:  # a square is two fractals
            self.require_multiple("down" if per_block(self.src) > FRACTAL_ROWS else "across", 2)


@irdl_op_definition
class CopyScalesOp(TransferOp):
    """MX scales go from rows of GM to L1, on MTE2. A block there holds two for each of 16 rows.

    Those rows have `pair_stride` blocks. The rest of the last 16 rows becomes zero.
    """

    name = "ascend.copy_scales"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    pair_stride = fields.integer(range(1, MAX_NZ_HEIGHT + 1))

    def verify_(self) -> None:
        self.require_path("cube", GM, "l1")
        self.require_element("src", [i8])
        self.require_range("columns", 0, 2 * self.pair_stride)
        for name in ("columns", "gm_pitch"):
            self.require_multiple(name, 2)


@irdl_op_definition
class LoadScaledOp(TransferOp):
    """As `ascend.load_block`, for fp8 or for bytes of fp4, with the scales that `ascend.copy_scales` brought.

    Each 16 rows take `pairs` blocks of them, and the first take those from the block `first`.
    """

    name = "ascend.load_scaled"
    READS: ClassVar = ("src", "scales")
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    scales = operand_def(TENSOR)
    first = operand_def(INTEGER)
    down = fields.integer(range(1, 256))
    across = fields.integer(range(1, 256))
    src_stride = fields.integer(range(1, 65536))
    pairs = fields.integer(range(1, 256))
    pair_stride = fields.integer(range(1, 65536))

    def verify_(self) -> None:
        self.require_path("cube", "l1", "l0a", "l0b")
        self.require_places("cube", scales=["l1"])
        self.require_element("src", (*_FP8, i8))
        self.require_element("scales", [i8])


class MatrixOp(AscendOp):
    """Mmad, on M. The strides of all three tiles follow from `m`, `n` and `k`; `align_k` pads f32 rows to 16.

    With m = 1, `a` is a plain row and not a fractal, unless `no_gemv` is set. With `scaled` it is MmadMx, whose
    operands come from `ascend.load_scaled`, and whose bytes hold two elements of fp4.
    """

    WRITES: ClassVar[tuple[str, ...]] = ("c",)
    if TYPE_CHECKING:
        c: Operand
        a: Operand
        b: Operand
    unit_flag = opt_operand_def(INTEGER)
    m = fields.integer(range(1, 4096))
    n = fields.integer(range(1, 4096))
    k = fields.integer(range(1, 4096))
    align_k = fields.flag()
    no_gemv = fields.flag()
    scaled = fields.flag()
    traits = traits_def(KnownAttributes(), InLaunch(), DeclaredEffects())

    @property
    def accumulator(self) -> SSAValue:
        return self.c

    def verify_(self) -> None:
        self.require_core("cube")
        for name, position, alignment in (("a", "l0a", FRACTAL_BYTES), ("b", "l0b", FRACTAL_BYTES), ("c", "l0c", 1024)):
            self.require_position(name, position)
            self.require_alignment(name, alignment)
        self.require_element("a", (*_FP8, i8) if self.scaled else ACCUMULATORS)
        self.require_multiple("k", 2 * MX_BLOCK if self.scaled else 1)
        element = element_type_of(self.a)
        self.require_element("b", _FP8 if element in _FP8 else [element])
        self.require_element("c", [f32 if self.scaled else ACCUMULATORS[element]])
        _verify_unit_flag(self, self.unit_flag)


@irdl_op_definition
class MmadOp(MatrixOp):
    """`c += a @ b`, or `c = a @ b` where `clear` is true."""

    name = "ascend.mmad"
    READS: ClassVar = ("a", "b", "c")
    c = operand_def(BufType)
    a = operand_def(BufType)
    b = operand_def(BufType)
    clear = operand_def(i1)


@irdl_op_definition
class CopyBiasOp(TransferOp):
    """`count` elements of L1 go to the bias table, on MTE1, in blocks of 64 bytes. f16 becomes f32."""

    name = "ascend.copy_bias"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    count = fields.integer(range(1, _MOST_BIASES + 1))

    def verify_(self) -> None:
        self.require_places("cube", src=["l1"], dst=["bt"])
        self.require_element("src", (f16, f32, i32))
        self.require_element("dst", [i32 if element_type_of(self.src) == i32 else f32])
        self.require_multiple("count", 2 * per_block(self.src))


@irdl_op_definition
class MmadBiasOp(MatrixOp):
    """`c = a @ b + bias`, with the same bias for every row."""

    name = "ascend.mmad_bias"
    READS: ClassVar = ("a", "b", "bias")
    c = operand_def(BufType)
    a = operand_def(BufType)
    b = operand_def(BufType)
    bias = operand_def(BufType)

    def verify_(self) -> None:
        super().verify_()
        self.require_places("cube", bias=["bt"])
        self.require_element("bias", [element_type_of(self.c)])


@irdl_op_definition
class Hf32Op(AscendOp):
    """Whether later gemms of f32 round their operands to HF32. A kernel must leave it off."""

    name = "ascend.hf32"
    on = fields.flag()
    traits = traits_def(KnownAttributes(), InLaunch(), Ordered())

    def verify_(self) -> None:
        self.require_core("cube")


@irdl_op_definition
class FixpipeOp(TransferOp):
    """`rows` x `columns` of L0C become rows of GM, on FIX: through a ReLU, a scale, a conversion, an atomic add."""

    name = "ascend.fixpipe"
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    unit_flag = opt_operand_def(INTEGER)
    height = fields.integer(range(1, 65536))
    relu = fields.flag()
    scale = opt_attr_def(FloatAttr)
    add = fields.flag()
    uncached = fields.flag()

    def verify_(self) -> None:
        self.require_places("cube", src=["l0c"], dst=[GM])
        if self.types not in (CONVERSIONS if self.scale is None else SCALED_CONVERSIONS):
            how = "without" if self.scale is None else "with"
            raise VerifyException(f"ascend.fixpipe cannot convert {self.types[0]} to {self.types[1]} {how} a scale")
        if self.scale is not None and not is_fixpipe_scale(self.scale.value.data):
            raise VerifyException(
                f"the scale of ascend.fixpipe is a normal number with 10 bits of fraction, not {self.scale.value.data}"
            )
        self.require_multiple("height", FRACTAL_ROWS)
        self.require_range("rows", 0, min(self.height, 8192))
        self.require_range("columns", 0, 4095)
        _verify_unit_flag(self, self.unit_flag)
        self.require_range("gm_pitch", 0, 2**63 - 1)


@irdl_op_definition
class FixpipeColumnsOp(TransferOp):
    """As `ascend.fixpipe`, with a scale for each column. In `scales`, a zero follows each. It keeps 10 bits of them."""

    name = "ascend.fixpipe_columns"
    READS: ClassVar = ("src", "scales")
    dst = operand_def(TENSOR)
    src = operand_def(TENSOR)
    scales = operand_def(TENSOR)
    rows = operand_def(INTEGER)
    columns = operand_def(INTEGER)
    gm_pitch = operand_def(INTEGER)
    height = fields.integer(range(1, 65536))

    def verify_(self) -> None:
        self.require_places("cube", src=["l0c"], dst=[GM], scales=["l1"])
        self.require_element("dst", (f16, bf16))
        self.require_element("src", (f32, i32))
        self.require_element("scales", [f32])
        self.require_multiple("height", FRACTAL_ROWS)
        self.require_range("rows", 0, min(self.height, 8192))
        self.require_range("columns", 0, 4095)
        self.require_range("gm_pitch", 0, 2**63 - 1)


@irdl_op_definition
class FixpipeToUbOp(TransferOp):
    """On FIX, each vector core gets `rows` x `columns` of L0C: core 0 from its start, and core 1 from `second_row`.

    With `second_column`, core 1's part starts that far to the right. Rows lie `pitch` apart in UB. They may pass
    through a ReLU and a conversion.
    """

    name = "ascend.fixpipe_to_ub"
    dst = operand_def(BufType)
    src = operand_def(BufType)
    rows = fields.integer()
    columns = fields.integer()
    pitch = fields.integer()
    height = fields.integer(range(1, 65536))
    second_row = fields.integer()
    second_column = fields.integer(range(4096), optional=True)
    relu = fields.flag()

    def verify_(self) -> None:
        self.require_places("cube", src=["l0c"], dst=["ub"])
        if self.types not in CONVERSIONS:
            raise VerifyException(f"{self.name} cannot convert {self.types[0]} to {self.types[1]}")
        self.require_range("rows", 1, self.height)
        self.require_range("second_row", 0, self.height - self.rows)
        self.require_range("columns", 1, min(self.pitch, 4095))
        for name in ("height", "columns", "second_column"):
            self.require_multiple(name, FRACTAL_ROWS)
        self.require_multiple("pitch", per_block(self.dst))
