"""What a function's arguments are to its caller, where their types do not say."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, DenseIntOrFPElementsAttr, MemRefType, i1, i8
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, BlockArgument

from tilemlir.diagnostics import CompileError, name_of
from tilemlir.dialects.tile.elements import ELEMENT_TYPES, scalar_type

UNSIGNED = "tile.unsigned"
"""On an integer argument, which a call then gives as an unsigned number."""
ELEMENT = "tile.element"
"""On a memref argument: the element type that a call gives, where tile-legalize-types has changed it."""
CONTENTS = "tile.contents"
"""On a memref argument that holds a constant: its elements, which a call from Python passes by itself."""
SCRATCH = "tile.scratch"
"""On a memref argument that a call from Python allocates. Each size is an array: a factor, then the position and the
dimension of each argument's size that it multiplies."""


def attributes_of(argument: BlockArgument) -> Mapping[str, Attribute]:
    function = argument.block.parent_op()
    assert isinstance(function, FuncOp)
    return function.arg_attrs.data[argument.index].data if function.arg_attrs else {}


def contents_of(argument: BlockArgument) -> bytes | None:
    if (contents := attributes_of(argument).get(CONTENTS)) is None:
        return None
    type, held = argument.type, given_type(argument)
    if not (
        isinstance(type, MemRefType)
        and isinstance(contents, DenseIntOrFPElementsAttr)
        and (contents.get_shape(), contents.get_element_type()) == (type.get_shape(), held)
    ):
        message = f"{CONTENTS} of {name_of(argument)} must be a dense constant of its shape and element type"
        raise CompileError(message, argument.block.parent_op())
    data = bytes(map(bool, contents.data.data)) if held == i1 else contents.data.data
    return data * type.element_count() if len(contents) == 1 else data


def scratch_sizes(argument: BlockArgument) -> list[list[int]] | None:
    if (sizes := attributes_of(argument).get(SCRATCH)) is None:
        return None
    ranks = [len(each.shape) if isinstance(each, MemRefType) else 0 for each in argument.block.arg_types]
    listed = sizes if isinstance(sizes, ArrayAttr) else ()
    products = [[*map(int, size.get_values())] for size in listed if isinstance(size, DenseArrayBase) and len(size) % 2]
    used = (pair for product in products for pair in zip(product[1::2], product[2::2], strict=True))
    if not 0 < len(products) == ranks[argument.index] or not all(
        0 <= at < argument.index and 0 <= dim < ranks[at] for at, dim in used
    ):
        message = f"{SCRATCH} of {name_of(argument)} must give each of its sizes from those of earlier arguments"
        raise CompileError(message, argument.block.parent_op())
    return products


def given_type(argument: BlockArgument) -> Attribute:
    """That of a scalar argument, or of the elements of an array, as the caller sees it."""
    held = argument.type.element_type if isinstance(argument.type, MemRefType) else argument.type
    given = attributes_of(argument).get(ELEMENT, held)
    if given != held and not (given in ELEMENT_TYPES and (i8 if given == i1 else scalar_type(given)) == held):
        raise CompileError(
            f"{ELEMENT} of {name_of(argument)} is {given}, which is not stored as {held}", argument.block.parent_op()
        )
    return given
