"""Makes kernels keep less in flight, until ptxas builds them as they are written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tilemlir.analysis.structure import launches
from tilemlir.diagnostics import collect_remarks, place_of, remark, repeat_remarks
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.driver.assembling import Assembled, ask_ptxas
from tilemlir.driver.nvrtc import DegradedError
from tilemlir.driver.passes import Hook, internal_errors
from tilemlir.driver.pipelines import emit_source
from tilemlir.transforms.base import is_general

_Product = TypeVar("_Product")
_SERIALISED = "since ptxas would otherwise serialise its wgmmas"
_GIVEN_UP = {
    marks.NO_ROTATION: f"the trips of this kernel's loops do not overlap their gemms, {_SERIALISED}",
    marks.NO_OVERLAP: f"this kernel waits for each gemm as soon as it has started it, {_SERIALISED}",
}


class Restrainer:
    """Serves one run of the standard pipeline. `restraints` go by a launch's position."""

    def __init__(self, restraints: Mapping[int, int]) -> None:
        self._restraints, self._generated = restraints, set[int]()

    def after(self, step: ModulePass, module: ModuleOp) -> None:
        """The hook for `run_passes`. Each variant has a restraint of its own."""
        for position, launch in enumerate(launches(module) if step.name == "tile-specialise" else ()):
            if not marks.KERNEL.is_on(launch):
                self._generated.add(position)
            if restraint := self._restraints.get(position):
                marks.RESTRAINT.set(launch, restraint)
                if restraint in _GIVEN_UP and not is_general(launch):
                    remark(launch, _GIVEN_UP[restraint])

    def kernels(self, module: ModuleOp) -> list[Assembled]:
        """Those that are lowered."""
        found, origin = [], -1
        for position, launch in enumerate(launches(module)):
            origin += marks.VARIANT.of(launch) != marks.UNJOINED or origin not in self._generated
            if marks.KERNEL.is_on(launch):
                found.append(self._kernel(position, origin, launch))
        return found

    def _kernel(self, position: int, origin: int, launch: LaunchOp) -> Assembled:
        can_get_more = marks.LEAST_BLOCKS.is_on(launch) or marks.SPARE_REGISTERS.is_on(launch)
        restraint = marks.RESTRAINT.of(launch)
        names, further = {op.name for op in launch.walk()}, 0
        if origin in self._generated and (can_get_more or "nvgpu_ext.wgmma" in names):
            further = marks.MORE_REGISTERS if can_get_more else max(restraint + 1, marks.NO_ROTATION)
        place = None if is_general(launch) else place_of(launch)
        is_doubtful = bool(further) and (marks.CROWDED.is_on(launch) or restraint > 0)
        if launch.block_threads and place and "nvgpu_ext.set_max_registers" in names:
            is_doubtful = True  # the estimate does not tell one role's registers from another's
        name, is_by_hand = marks.KERNEL.of(launch), bool(launch.block_threads)
        return Assembled(position, origin, name, place, further, is_doubtful, can_get_more, is_by_hand)


def with_retreats(
    module: ModuleOp, target: str, run: Callable[[ModuleOp, Hook], None], use: Callable[[ModuleOp], _Product]
) -> _Product:
    """What `use` makes of a lowered copy of `module`. Only the remarks of the last try are kept.

    `run` applies the standard pipeline, and calls the hook after each pass.
    """
    restraints: dict[int, int] = {}
    while True:
        lowered, restrainer, tighter = module.clone(), Restrainer(restraints), dict[int, int]()
        try:
            with collect_remarks() as remarks:
                run(lowered, restrainer.after)
                kernels = restrainer.kernels(lowered) if target.startswith("sm_") else []
                if not (tighter := _tighter(lowered, target, kernels, every=False)):
                    return use(lowered)
        except DegradedError:
            if not (tighter := _tighter(lowered, target, kernels, every=True)):
                raise
        finally:
            repeat_remarks(() if tighter else remarks)
        restraints |= tighter


def _tighter(lowered: ModuleOp, target: str, kernels: list[Assembled], every: bool) -> dict[int, int]:
    if not every and not any(kernel.is_doubtful for kernel in kernels):
        return {}
    with internal_errors("the emitter", lowered):
        source = emit_source(lowered)
    tighter, spills = ask_ptxas(source, target, kernels, every)
    repeat_remarks(spills)
    return tighter
