"""Compiles one function for one target, or finds it in the cache."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp, UnrealizedConversionCastOp, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import Remark, collect_remarks
from tilemlir.dialects import make_context
from tilemlir.dialects.tile import YieldOp
from tilemlir.dialects.tile.host import kernel_parameters
from tilemlir.parsing import parse_module
from tilemlir.passes import internal_errors, run_passes
from tilemlir.pipelines import emit_source, standard_pipeline
from tilemlir.printing import print_module
from tilemlir.runtime import cache as disk
from tilemlir.targets.description import Target

if TYPE_CHECKING:
    from tilemlir.runtime.plan import Plan


@dataclass
class Build:
    source: str
    target: Target
    remarks: tuple[Remark, ...]
    written: FuncOp
    lowered: Callable[[], FuncOp]
    """After a hit in the cache, this runs the passes again."""
    host_code: Callable[[], FuncOp]
    """The lowered function, perhaps without what its launches do."""

    @cached_property
    def plan(self) -> Plan:
        """Made on the first call, since it imports NumPy and ml_dtypes, which take longer than compiling."""
        from tilemlir.arguments import Signature
        from tilemlir.runtime.plan import Plan

        return Plan(self.host_code(), Signature.of(self.written))

    @cached_property
    def device_call(self) -> Callable[[Sequence[object]], None]:
        from tilemlir.runtime.device import DeviceCall
        from tilemlir.runtime.npu import NpuCall

        return (DeviceCall if self.target.family == "cuda" else NpuCall)(self.source, self.target.name, self.plan)


def build(module: ModuleOp, target: Target) -> Build:
    """`module` holds one function, and is left as it is."""

    @cache
    def compiled() -> tuple[ModuleOp, str, tuple[Remark, ...]]:
        copy = module.clone()
        with collect_remarks() as remarks:
            run_passes(make_context(), copy, standard_pipeline(target.name))
            with internal_errors("the emitter", copy):
                return copy, emit_source(copy), tuple(remarks)

    def lowered() -> FuncOp:
        return _function(compiled()[0])

    written, entry = _function(module), None
    if disk.directory() is not None:
        entry = disk.Entry("source", disk.own_version(), target.name, print_module(module, locations=True))
    if entry and (found := entry.read()):
        source, noted, host = json.loads(found)
        remarks = tuple(Remark(*fields) for fields in noted)
        return Build(source, target, remarks, written, lowered, lambda: _function(parse_module(host)))
    done, source, remarks = compiled()
    if entry:
        entry.write(json.dumps([source, list(map(astuple, remarks)), _host_code(done)]).encode())
    return Build(source, target, remarks, written, lowered, lowered)


def _host_code(lowered: ModuleOp) -> str:
    """Each launch keeps only a use of its parameters, since parsing its body would take as long as compiling it."""
    module = lowered.clone()
    for launch in launches(module):
        use = UnrealizedConversionCastOp.get(kernel_parameters(launch), [i1])
        body = Block([use, YieldOp()], arg_types=launch.body.block.arg_types)
        launch.body.erase_block(0, safe_erase=False)
        launch.body.add_block(body)
    return print_module(module, locations=True)


def _function(module: ModuleOp) -> FuncOp:
    return next(op for op in module.ops if isinstance(op, FuncOp))
