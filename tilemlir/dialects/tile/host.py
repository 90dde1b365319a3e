"""What a function asks on the host before it launches. With its scalar code, these ops are the launch plan."""

from __future__ import annotations

from xdsl.dialects.builtin import IndexType, MemRefType, i1
from xdsl.ir import Block, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tilemlir.dialects.tile import fields
from tilemlir.dialects.tile.operands import shape_of
from tilemlir.dialects.tile.plain import PlainOp
from tilemlir.dialects.tile.regions import LaunchOp
from tilemlir.dialects.tile.traits import KnownAttributes, enclosing_ops

MOST_BLOCKS = 2**31 - 1
MAX_REGULAR_SIZE = 2**30
MAX_REGULAR_PITCH = 2**36


@irdl_op_definition
class IsRegularOp(PlainOp):
    """Whether a memref suits the fast copies.

    Its address, its last size and each of its strides but the last, in bytes, are multiples of `alignment`; those
    strides are from 1 to `MAX_REGULAR_PITCH` elements; and every size is from 1 to `MAX_REGULAR_SIZE`.
    With `ragged`, the last size need not be a multiple, so rows start aligned but end anywhere.
    """

    name = "tile.is_regular"
    memref = operand_def(MemRefType)
    alignment = fields.integer()
    ragged = fields.flag()
    result = result_def(i1)
    traits = traits_def(KnownAttributes(), Pure())


@irdl_op_definition
class StrideOp(PlainOp):
    """A `?` stride of a strided memref, in elements."""

    name = "tile.stride"
    memref = operand_def(MemRefType)
    dim = fields.integer()
    result = result_def(IndexType)
    traits = traits_def(KnownAttributes(), Pure())

    def verify_(self) -> None:
        if not 0 <= self.dim < (rank := len(shape_of(self.memref))):
            raise VerifyException(f"a memref of rank {rank} has no dimension {self.dim}")


@irdl_op_definition
class CoreCountOp(PlainOp):
    """How many cores of a kind the device has: "sm", "cube" or "vector"."""

    name = "tile.core_count"
    kind = fields.text()
    result = result_def(IndexType)
    traits = traits_def(KnownAttributes(), Pure())


HOST_OPS = (IsRegularOp, StrideOp, CoreCountOp)


def kernel_parameters(launch: LaunchOp) -> list[SSAValue]:
    """The host values that a launch's body uses, less constants, in the order in which the host defines them.

    A memref passes as its bare pointer. A launch with `tile.workspace_bytes` takes the workspace last.
    """
    chain = [op.parent for op in (launch, *enclosing_ops(launch)) if op.parent is not None]
    values = (value for block in reversed(chain) for value in _defined_in(block))
    return [value for value in values if any(launch.body.is_ancestor(use.operation) for use in value.uses)]


def _defined_in(block: Block) -> list[SSAValue]:
    return [*block.args, *(result for op in block.ops if op.name != "arith.constant" for result in op.results)]
