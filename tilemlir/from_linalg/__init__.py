"""Linalg to tile IR. The rest of the package is imported only for a module that needs it.

%c = linalg.matmul ins(%A, %B) outs(%zeros)      tile.launch ... {
return %c                                    ->    scf.for %k { tile.copy ...; tile.gemm %A_tile, %B_tile, %sum }
                                                   tile.copy %sum to %result[%m, %n] }
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from tilemlir.diagnostics import CompileError
from tilemlir.dialects.tile import marks
from tilemlir.targets import all_targets, find_target

_LARGEST_EXTENT = 4096


def is_linalg(function: Operation) -> bool:
    """Whether this is a function for `tile-from-linalg`: one with no launch, and with linalg ops or tensor results."""
    if not isinstance(function, FuncOp) or not function.body.blocks:
        return False
    spelt = ((op.attributes.get("op_name__"), op) for op in function.walk())
    names = {name.data if isinstance(name, StringAttr) else op.name for name, op in spelt}
    return "tile.launch" not in names and (
        any(name.startswith(("linalg.", "tensor.", "bufferization.")) for name in names)
        or any(isinstance(type, TensorType) for type in function.function_type.outputs)
    )


def is_global(op: Operation) -> bool:
    """Front ends put these beside a function, even if it loads none."""
    return op.name == "ml_program.global"


@dataclass(frozen=True)
class FromLinalg(ModulePass):
    """Turns functions of linalg ops into tile programs.

    Tile sizes suit `target`, or the module's target, or else every chip. `tile_m` and `tile_n` override the rows and
    the columns of a tile, and `tile_k` the terms that a gemm takes at a time.
    """

    name = "tile-from-linalg"

    target: str | None = None
    tile_m: int | None = None
    tile_n: int | None = None
    tile_k: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for option, size in zip("mnk", (self.tile_m, self.tile_n, self.tile_k), strict=True):
            if size is not None and not (isinstance(size, int) and 1 <= size <= _LARGEST_EXTENT):
                raise CompileError(f"the option 'tile-{option}' of {self.name} is 1 to {_LARGEST_EXTENT}, not {size!r}")
        chip = self.target or marks.TARGET.of(op)
        targets = [find_target(chip)] if chip else list(all_targets().values())
        functions = [inner for inner in op.ops if is_linalg(inner)]
        for function in functions:
            from tilemlir.from_linalg.conversion import convert
            from tilemlir.from_linalg.tiling import Overrides

            assert isinstance(function, FuncOp)
            convert(function, targets, Overrides(self.tile_m, self.tile_n, self.tile_k))
        for unused in [inner for inner in op.ops if functions and is_global(inner)]:
            op.body.block.erase_op(unused)
