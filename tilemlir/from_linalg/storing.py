"""Decides which intermediate tensors get memory: those operands of gemms that would repeat another gemm's work.

In `(A @ B) @ C`, each tile of the result's columns needs all of `A @ B`. With one such tile, fusing costs nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import arith
from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilemlir.dialects.linalg.structure import structure_of
from tilemlir.dialects.tile.traits import terminator
from tilemlir.from_linalg.expressions import Dim, Expr, is_op, known

_GEMM_TILE = 128
_MOST_NESTED_GEMMS = 2


def _gemm_operands(op: Operation) -> Iterator[tuple[SSAValue, bool]]:
    """If `op` is a gemm: each operand, and whether more than one tile of the result is known to need it."""
    if not op.name.startswith("linalg.") or op.name == "linalg.softmax":
        return
    structure = structure_of(op)
    sizes = [
        {
            at.position: size
            for at, size in zip(indexing.results, value.type.get_shape(), strict=True)
            if isinstance(at, AffineDimExpr)
        }
        if isinstance(value.type, TensorType)
        else {}
        for value, indexing in zip((*structure.inputs, *structure.outputs), structure.maps, strict=True)
    ]
    lacking = [
        (value, [size for loop, size in sizes[-1].items() if loop not in own])
        for value, own in zip(structure.inputs, sizes, strict=False)
        if own.keys() - sizes[-1].keys()
    ]
    if len(lacking) > 1 and any(others for _, others in lacking):
        yield from ((value, max(others, default=0) > _GEMM_TILE) for value, others in lacking)


def _before_collapse(value: SSAValue) -> SSAValue:
    """A gemm is only seen as one along its own axes, which merging dimensions would hide."""
    while isinstance(value.owner, Operation) and value.owner.name == "tensor.collapse_shape":
        value = value.owner.operands[0]
    return value


def worth_storing(function: FuncOp) -> list[SSAValue]:
    returned, stored = set(terminator(function.body.block).operands), []
    nested: dict[SSAValue, int] = {}  # how many gemms feed each other in computing a tensor
    for op in function.body.ops:
        operands = list(_gemm_operands(op))
        for value, is_repeated in operands:
            if nested.get(value, 0) >= (1 if is_repeated else _MOST_NESTED_GEMMS):
                stored.append(_before_collapse(value))
                del nested[value]
        depths = [nested.get(value, 0) for inner in op.walk() for value in inner.operands]
        depths += [nested.get(value, 0) + 1 for value, _ in operands]
        tensors = (result for result in op.results if isinstance(result.type, TensorType) and result not in returned)
        nested |= dict.fromkeys(tensors, max(depths, default=0))
    return stored


def as_product(size: Expr) -> list[int] | None:
    """A factor, then the argument and the dimension of each size that it multiplies. None if it is no such product."""
    if isinstance(size, Dim) and isinstance(size.array, BlockArgument):
        return [1, size.array.index, size.dim]
    if is_op(size, arith.MuliOp):
        left, right = map(as_product, size.operands)
        return [left[0] * right[0], *left[1:], *right[1:]] if left and right else None
    return None if (factor := known(size)) is None else [factor]
