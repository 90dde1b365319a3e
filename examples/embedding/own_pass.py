"""Adds a pass of our own to tilemlir's pipeline: it marks every store as one that need not stay in L2."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import MemRefType, ModuleOp, StringAttr
from xdsl.parser import Parser
from xdsl.passes import ModulePass

import tilemlir
from tilemlir import interop


@dataclass(frozen=True)
class StreamStores(ModulePass):
    name = "stream-stores"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in op.walk():
            if inner.name == "tile.copy" and isinstance(inner.operands[1].type, MemRefType):
                inner.attributes["cache"] = StringAttr("stream")


context = Context()
interop.register_dialects(context)
path = Path(__file__).parent.parent / "kernels" / "gemm_relu.mlir"
module = Parser(context, path.read_text(), path.name).parse_module()

passes = list(interop.standard_pipeline("sm_90a"))
passes.insert([step.name for step in passes].index("tile-place"), StreamStores())
for step in passes:
    step.apply(context, module)

kernel = tilemlir.compile(module, "sm_90a")  # the module is lowered already, so this only emits it
a, b, c = np.ones((200, 72), np.float16), np.ones((72, 264), np.float16), np.empty((200, 264), np.float16)
kernel.simulate(a, b, c)
print(f"right answer: {(c == 72).all()}; stores stream: {'evict_first' in kernel.source}")
