"""Runs the standard pipeline and the emitter, in two steps.

On NVIDIA, lowering and printing the general variants is a third of the work, and a call with aligned tensors has no
use for it. So the first step takes them only through the earlier passes, where a program can be refused for what
they need, such as room.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from xdsl.dialects.builtin import ModuleOp, UnrealizedConversionCastOp, i1
from xdsl.ir import Block

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import collect_remarks
from tilemlir.dialects import make_context
from tilemlir.dialects.tile import LaunchOp, YieldOp, marks
from tilemlir.dialects.tile.host import kernel_parameters
from tilemlir.driver.assembling import Assembled
from tilemlir.driver.passes import flatten, internal_errors, run_passes
from tilemlir.driver.pipelines import emit_source, standard_pipeline
from tilemlir.driver.restraining import Restrainer
from tilemlir.ir.printing import print_module
from tilemlir.targets import find_target
from tilemlir.transforms.base import LaunchPass, is_general


class Compilation:
    """Making one is the first step. It works on a copy of `module`. `restraints` go by a launch's position."""

    def __init__(self, module: ModuleOp, target: str, restraints: Mapping[int, int] = {}) -> None:
        self.module, context = module.clone(), make_context()
        *earlier, lowering = standard_pipeline(target)
        self._restrainer = Restrainer(restraints)
        with collect_remarks() as remarks:
            run_passes(context, self.module, earlier, after=self._restrainer.after)
            pending = [launch for launch in launches(self.module) if not marks.KERNEL.is_on(launch)]
            may_wait = find_target(target).family == "cuda" and not marks.TARGET.is_on(module)
            self._waiting = [launch for launch in pending if may_wait and is_general(launch)]
            if self._waiting:
                from tilemlir.lowering.cuda.emit.source import Emitter

                self._lowering, self._emitter = flatten([lowering]), Emitter(self.module)
                self._lower([launch for launch in pending if launch not in self._waiting])
            else:
                run_passes(context, self.module, [lowering])
                with internal_errors("the emitter", self.module):
                    self.source = emit_source(self.module)
        self.remarks = tuple(remarks)

    def kernels(self) -> list[Assembled]:
        return self._restrainer.kernels(self.module)

    @property
    def is_whole(self) -> bool:
        return not self._waiting

    def finish(self) -> None:
        """It adds no remark, as general variants make none."""
        if self._waiting:
            self._lower(self._waiting)
            self._waiting = []

    def _lower(self, chosen: Sequence[LaunchOp]) -> None:
        for step in self._lowering:
            assert isinstance(step, LaunchPass)
            with internal_errors(f"pass {step.name}", self.module):
                step.run_on(self.module, chosen)
        with internal_errors("the emitter", self.module):
            self.source = self._emitter.source([op for op in launches(self.module) if marks.KERNEL.is_on(op)])

    def host_code(self) -> str:
        """Each launch keeps only a use of its parameters, since parsing its body would take as long as compiling it."""
        with ExitStack() as restore:  # quicker than a copy of the module
            for launch in launches(self.module):
                use = UnrealizedConversionCastOp.get(kernel_parameters(launch), [i1])
                body = launch.body.detach_block(0)
                restore.callback(launch.body.add_block, body)
                launch.body.add_block(Block([use, YieldOp()], arg_types=body.arg_types))
                restore.callback(launch.body.erase_block, 0)
            return print_module(self.module, locations=True)
