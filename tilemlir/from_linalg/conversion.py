"""Rewrites one function: reads it, plans its kernels, and writes each with the largest tiles that have room."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence

from xdsl.dialects import cf, func
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, DictionaryAttr, MemRefType, StringAttr, f32, f64, i64
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilemlir.diagnostics import CompileError, remark
from tilemlir.dialects.linalg.structure import rank_of, scalar_of
from tilemlir.dialects.tile import LaunchOp, shape_of
from tilemlir.dialects.tile.language import check_language
from tilemlir.dialects.tile.signatures import CONTENTS, SCRATCH
from tilemlir.from_linalg.constants import repeated_value
from tilemlir.from_linalg.costs import CostModel, is_quick_in_f32
from tilemlir.from_linalg.doubles import NarrowGraph
from tilemlir.from_linalg.expressions import Graph
from tilemlir.from_linalg.fallback import FLAGS_PER_CORE, FallbackWriter, can_repair
from tilemlir.from_linalg.fusion import Kernel, checking_kernel, plan_kernels
from tilemlir.from_linalg.reader import Reader
from tilemlir.from_linalg.storing import as_product, can_store, worth_storing
from tilemlir.from_linalg.tile_writer import Host
from tilemlir.from_linalg.tiling import Overrides, has_room
from tilemlir.from_linalg.writer import KernelWriter
from tilemlir.ir.builder import Builder, named
from tilemlir.targets.description import Target
from tilemlir.transforms.cleanup import clean


def convert(function: func.FuncOp, targets: Sequence[Target], overrides: Overrides) -> None:
    """The tiles suit each of `targets`."""
    try:
        converted = _converted(function, targets, overrides)
    except RecursionError:
        message = f"@{function.sym_name.data} chains too many ops to fuse; split it into several functions"
        raise CompileError(message, function) from None
    clean(converted)
    check_language(converted)
    Rewriter.replace_op(function, converted)


def _f64_is_internal(function: func.FuncOp) -> bool:
    """Whether no f64 comes from memory or goes there, and none becomes an integer, where rounding would show."""
    types: list[Attribute] = [*function.function_type.inputs, *function.function_type.outputs]
    for op in function.walk():
        is_constant = op.name in ("arith.constant", "ml_program.global_load_const")
        if op.name in ("arith.bitcast", "arith.fptosi", "arith.fptoui") or (
            is_constant and rank_of(op.results[0].type) and repeated_value(op) is None
        ):
            types += [*op.operand_types, *op.result_types]
    return f64 not in map(scalar_of, types)


def _planned(reader: Reader, scratch: Container[SSAValue], model: CostModel) -> Iterator[tuple[Kernel, Kernel | None]]:
    """Each kernel, and the one that it falls back on. The careful form runs alone where that is faster."""
    yield from ((checking_kernel(assertions, reader.sizes), None) for assertions in reader.assertions)
    outputs = reader.outputs
    for kernel, careful in plan_kernels(outputs, [each for each in outputs if each.array in scratch], reader.sizes):
        if kernel is not careful and can_repair(kernel) and model.gains(kernel, careful):
            yield kernel, careful
        else:
            yield careful, None


def _converted(function: func.FuncOp, targets: Sequence[Target], overrides: Overrides) -> func.FuncOp:
    narrow = not any(target.computes_f64 for target in targets) and _f64_is_internal(function)
    graph = (NarrowGraph if narrow else Graph)(function, splits_gemms=not all(map(is_quick_in_f32, targets)))
    reader, end = Reader(function, graph), func.ReturnOp()
    reader.block.add_op(end)
    model = CostModel(targets, overrides, reader.sizes)
    stored = enumerate(worth_storing(reader, model))
    scratch = {reader.add_scratch(tensor, f"scratch{number}"): tensor for number, tensor in stored}
    plan = list(_planned(reader, scratch, model))
    flags = reader.block.insert_arg(MemRefType(f32, [FLAGS_PER_CORE * model.cores]), len(reader.block.args))
    shapes = {array: [as_product(size) or [] for size in tensor.shape] for array, tensor in scratch.items()}
    if any(fallback for _, fallback in plan):
        shapes[named(flags, "flags")] = [[*shape_of(flags)]]
    else:
        reader.block.erase_arg(flags)
    converted = func.FuncOp(
        function.sym_name.data, (reader.block.arg_types, ()), Region(reader.block), function.sym_visibility
    )
    marked = {array: {CONTENTS: contents} for array, contents in reader.constants.items()}
    for array, shape in shapes.items():
        marked[array] = {SCRATCH: ArrayAttr(DenseArrayBase.from_list(i64, size) for size in shape)}
    if marked:
        converted.arg_attrs = ArrayAttr(DictionaryAttr(marked.get(argument, {})) for argument in reader.block.args)
    converted.location = end.location = function.location
    host = Host(Builder.before(end))
    for check in reader.sizes.checks:
        host.b.add(cf.AssertOp(host.value(check.condition), StringAttr(check.message))).location = check.origin.location
    never_stored = {tensor.origin for tensor in reader.inputs if tensor.reduces and not can_store(tensor)}

    def add(kernel: Kernel, write: Callable[[FallbackWriter], LaunchOp]) -> KernelWriter:
        writer = None
        # Where none has room by this estimate, the smallest is left for the memory planner to judge.
        for tiling in model.tilings(kernel):
            if writer is not None:
                writer.launch.erase()
            writer = FallbackWriter(kernel, tiling, graph, host)
            if has_room(kernel, write(writer), targets):
                break
        assert writer is not None
        host.b.origin = writer.launch
        host.b.add(writer.launch)
        return writer

    for kernel, fallback in plan:
        if fallback:
            host.b.add(FallbackWriter(kernel, model.tilings(kernel)[0], graph, host).write_scan(flags))
        writer = add(kernel, KernelWriter.write)
        if fallback:
            add(fallback, lambda writer: writer.write_repair(flags))
        for op, message in writer.remarks:
            remark(op, message)
        for op in dict.fromkeys(found.origin for found in writer.repeated if found.origin in never_stored):
            message = "this is fused into a consumer that needs it more than once, so it is computed again"
            remark(op, f"{message}; return it as well, and it is computed once")
    if (rounded := reader.sizes.graph.narrowed_at) is not None:
        remark(
            rounded,
            f"{targets[0].name} has no f64 arithmetic, so f64 is computed in f32, in pairs where digits cancel",
        )
    return converted
