"""Describes each linalg op as the `linalg.generic` that it stands for.

It goes by names and properties alone, so it also serves ops of xDSL's own linalg dialect.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DenseArrayBase, IntegerAttr, MemRefType, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.utils.exceptions import VerifyException

from tilemlir.diagnostics import name_of

# Each operand's loops, by letter. The loops stand in the order of the output's, with k last.
MATMULS = {
    "linalg.matmul": "mk kn mn",
    "linalg.matmul_transpose_a": "km kn mn",
    "linalg.matmul_transpose_b": "mk nk mn",
    "linalg.batch_matmul": "bmk bkn bmn",
    "linalg.batch_matmul_transpose_a": "bkm bkn bmn",
    "linalg.batch_matmul_transpose_b": "bmk bnk bmn",
    "linalg.matvec": "mk k m",
    "linalg.vecmat": "k kn n",
    "linalg.batch_matvec": "bmk bk bm",
    "linalg.batch_vecmat": "bk bkn bn",
    "linalg.dot": "k k ",
}
ONE_OUTPUT = ("linalg.map", "linalg.transpose", "linalg.broadcast", "linalg.softmax")


@dataclass(frozen=True)
class Structure:
    inputs: tuple[SSAValue, ...]
    outputs: tuple[SSAValue, ...]
    maps: tuple[AffineMap, ...]
    """From the loops to the indices of each input, then of each output."""
    body: Block


def setting(op: Operation, name: str) -> Attribute | None:
    return op.properties.get(name, op.attributes.get(name))


def rank_of(type: Attribute) -> int:
    return type.get_num_dims() if isinstance(type, TensorType | MemRefType) else 0


def scalar_of(type: Attribute) -> Attribute:
    element: Attribute = type.get_element_type() if isinstance(type, TensorType | MemRefType) else type
    return element


def dimension_of(op: Operation, name: str, rank: int) -> int:
    found = setting(op, name)
    if not (isinstance(found, IntegerAttr) and 0 <= found.value.data < rank):
        spelt = found.value.data if isinstance(found, IntegerAttr) else found or "missing"
        raise VerifyException(f"'{name}' of {op.name} must be at least 0 and below {rank}, but is {spelt}")
    return found.value.data


def split_operands(op: Operation) -> tuple[tuple[SSAValue, ...], tuple[SSAValue, ...]]:
    """The `ins` and the `outs`."""
    operands, segments = tuple(op.operands), setting(op, "operandSegmentSizes")
    if op.name in ONE_OUTPUT:
        count = len(operands) - 1
    elif op.name == "linalg.reduce":
        count = len(operands) // 2
    elif isinstance(segments, DenseArrayBase) and len(segments) == 2 and sum(segments.get_values()) == len(operands):
        count = int(segments.get_values()[0])
    else:
        raise VerifyException(f"'operandSegmentSizes' of {op.name} must count its ins and its outs")
    if not 0 <= count < len(operands):
        raise VerifyException(f"{op.name} needs an operand in 'outs'")
    outputs = operands[count:]
    for output in outputs:
        if not isinstance(output.type, TensorType | MemRefType):
            raise VerifyException(f"{op.name} writes to ranked tensors or memrefs, not to {output.type}")
    tensors = [output.type for output in outputs if isinstance(output.type, TensorType)]
    if list(op.result_types) != tensors:
        raise VerifyException(f"{op.name} must have one result of the same type for each tensor in its 'outs'")
    return operands[:count], outputs


def softmax_dimension(op: Operation) -> int:
    inputs, (output,) = split_operands(op)
    if [(rank_of(value.type), scalar_of(value.type)) for value in inputs] != [
        (rank_of(output.type), scalar_of(output.type))
    ]:
        raise VerifyException("linalg.softmax takes one input, of its output's rank and element type")
    return dimension_of(op, "dimension", rank_of(output.type))


def structure_of(op: Operation) -> Structure:
    inputs, outputs = split_operands(op)
    operands, maps = (*inputs, *outputs), _maps(op, inputs, outputs)
    if len(maps) != len(operands):
        raise VerifyException(f"{op.name} has {len(operands)} operands but {len(maps)} indexing maps")
    for operand, indexing in zip(operands, maps, strict=True):
        if indexing.num_dims != maps[0].num_dims or indexing.num_symbols:
            raise VerifyException(f"every indexing map of {op.name} must have {maps[0].num_dims} loops and no symbols")
        if len(indexing.results) != (rank := rank_of(operand.type)):
            raise VerifyException(
                f"{op.name} gives {name_of(operand)} {len(indexing.results)} indices, but it has rank {rank}"
            )
    if len(op.regions) != 1 or len(op.regions[0].blocks) != 1:
        raise VerifyException(f"{op.name} must have a body of one block")
    body, elements = op.regions[0].block, [scalar_of(operand.type) for operand in operands]
    # Before MLIR 22, the body of a map had no argument for its output.
    if list(body.arg_types) != elements and not (op.name == "linalg.map" and list(body.arg_types) == elements[:-1]):
        raise VerifyException(f"the body of {op.name} must take ({_spell(elements)}), not ({_spell(body.arg_types)})")
    end = body.last_op
    if end is None or end.name != "linalg.yield" or list(end.operand_types) != elements[len(inputs) :]:
        raise VerifyException(f"the body of {op.name} must end by yielding ({_spell(elements[len(inputs) :])})")
    return Structure(inputs, outputs, maps, body)


def _spell(types: Iterable[Attribute]) -> str:
    return ", ".join(map(str, types))


def _projection(loops: int, kept: Iterable[int]) -> AffineMap:
    return AffineMap(loops, 0, tuple(map(AffineDimExpr, kept)))


def _dimensions(op: Operation, name: str, rank: int) -> Sequence[int]:
    found = setting(op, name)
    values = [int(value) for value in found.get_values()] if isinstance(found, DenseArrayBase) else None
    if values is None or len(set(values)) != len(values) or not all(0 <= value < rank for value in values):
        raise VerifyException(f"'{name}' of {op.name} must list different dimensions, each below {rank}")
    return values


def _maps(op: Operation, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]) -> tuple[AffineMap, ...]:
    if (given := setting(op, "indexing_maps")) is not None or op.name in ("linalg.generic", "linalg.contract"):
        if not (isinstance(given, ArrayAttr) and all(isinstance(entry, AffineMapAttr) for entry in given)):
            raise VerifyException(f"{op.name} needs 'indexing_maps', an array of affine maps")
        return tuple(entry.data for entry in given)
    if op.name in MATMULS:
        words = MATMULS[op.name].split(" ")
        return tuple(_projection(len(words[-1]) + 1, map(f"{words[-1]}k".index, word)) for word in words)
    rank = rank_of((inputs if op.name == "linalg.reduce" and inputs else outputs)[0].type)
    identity = _projection(rank, range(rank))
    if op.name == "linalg.transpose":
        permutation = _dimensions(op, "permutation", rank)
        return _projection(rank, sorted(range(len(permutation)), key=permutation.__getitem__)), identity
    if op.name in ("linalg.broadcast", "linalg.reduce"):
        absent = _dimensions(op, "dimensions", rank)
        rest = _projection(rank, (loop for loop in range(rank) if loop not in absent))
        return (rest, identity) if op.name == "linalg.broadcast" else (identity,) * len(inputs) + (rest,) * len(outputs)
    if op.name == "linalg.fill":
        return _projection(rank, ()), identity
    return (identity,) * (len(inputs) + len(outputs))
