"""The vector unit's stable sorts. Both write records of an f32 score and a 32-bit index, greatest first."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.ascend.vector import MOST_REPEATS, VectorOp
from tilemlir.dialects.tile import BufType, fields

RUN, RECORD_BYTES, MOST_LISTS, LONGEST_LIST = 32, 8, 4, 4095


class RecordsOp(VectorOp):
    """It writes `count` records."""

    REPEATED: ClassVar = False


@irdl_op_definition
class SortRunsOp(RecordsOp):
    """Sorts each run of 32 scores by itself."""

    name = "ascend.sort_runs"
    READS: ClassVar = ("scores", "indices")
    FUNCTIONS: ClassVar = {"Sort32": ("f32",)}
    dest = operand_def(BufType)
    scores = operand_def(BufType)
    indices = operand_def(BufType)

    def type_of(self, role: str) -> str:
        return "u32" if role == "indices" else self.type

    def verify_(self) -> None:
        super().verify_()
        if (count := self.count) % RUN or count > RUN * MOST_REPEATS:
            raise VerifyException(f"Sort32 takes 1 to {MOST_REPEATS} runs of {RUN} elements, not {count} elements")

    def _alignment(self, role: str) -> int:
        return RUN * (RECORD_BYTES if role == "dest" else 4)

    def _reach(self, position: int) -> int:
        return super()._reach(position) if position else self.count * RECORD_BYTES


@irdl_op_definition
class MergeOp(RecordsOp):
    """Merges sorted lists with the given `lengths`, each of which starts `spacing` records after the one before."""

    name = "ascend.merge"
    READS: ClassVar = ("source",)
    FUNCTIONS: ClassVar = {"MrgSort": ("f32",)}
    dest = operand_def(BufType)
    source = operand_def(BufType)
    lengths = fields.integers()
    spacing = fields.integer(range(1, 2**16))

    def verify_(self) -> None:
        lengths = self.lengths
        if not 2 <= len(lengths) <= MOST_LISTS or not all(0 < length <= LONGEST_LIST for length in lengths):
            raise VerifyException(
                f"MrgSort takes 2 to {MOST_LISTS} lists of 1 to {LONGEST_LIST} records, not {list(lengths)}"
            )
        super().verify_()
        if self.count != sum(lengths):
            raise VerifyException(f"these lists have {sum(lengths)} records, not {self.count}")

    def _reach(self, position: int) -> int:
        return RECORD_BYTES * ((len(self.lengths) - 1) * self.spacing + self.lengths[-1] if position else self.count)
