"""Puts the report of a call together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp

from tilemlir.analysis.structure import launches
from tilemlir.dialects.tile import LaunchOp, marks
from tilemlir.dialects.tile.host import kernel_parameters
from tilemlir.driver.passes import internal_errors
from tilemlir.performance.call import Call, fixed_arguments
from tilemlir.performance.cuda.occupancy import occupancy
from tilemlir.performance.estimate import estimate
from tilemlir.performance.memories import memories
from tilemlir.performance.picture import Drawing
from tilemlir.performance.report import KernelReport, Report
from tilemlir.performance.setting import Setting
from tilemlir.performance.timeline import Timeline, make_timeline
from tilemlir.performance.values import plain
from tilemlir.runtime.plan import Launch, Plan
from tilemlir.targets.description import Target
from tilemlir.targets.figures import Figures, figures_of


@dataclass(frozen=True)
class Analysis:
    report: Report
    timelines: tuple[Timeline, ...]
    """One for each launch."""


@dataclass(frozen=True)
class Model:
    """A compiled function, ready to be estimated for any call."""

    source: str
    target: Target
    lowered: FuncOp
    """Alone in its module."""
    plan: Plan

    def analyse(self, args: Sequence[object], figures: Mapping[str, object] | None = None) -> Analysis:
        """With no `args`, there is an estimate only if the function's types fix its sizes."""
        if not isinstance(figures, Mapping | None):
            raise TypeError(f"figures: expected a dict such as {{'cores': 114}}, got {type(figures).__name__}")
        chip, signature = figures_of(self.target.name).overridden(figures or {}), self.plan.signature
        given = args or fixed_arguments(signature)
        call = None if given is None else Call.of(signature, given)
        ops = launches(self.lowered)
        chosen: Sequence[tuple[int, Launch | None]] = [(position, None) for position in range(len(ops))]
        if call:
            chosen = [(launch.position, launch) for launch in self.plan.launches(call.checked, int(chip["cores"]))]
        with internal_errors("the performance model"):
            parts = [_kernel(self.source, self.target, chip, ops[at], at, call, launch) for at, launch in chosen]
        kernels = tuple(kernel for kernel, _ in parts)
        seconds = sum(kernel.estimate.seconds for kernel in kernels if kernel.estimate) if call else None
        arguments = str(call) if call else None
        timelines = tuple(timeline for _, timeline in parts if timeline)
        about = signature.name, self.target.name, chip.device, arguments
        return Analysis(Report(*about, seconds, kernels, dict(chip.table), Drawing(timelines)), timelines)


def _kernel(
    source: str, target: Target, chip: Figures, op: LaunchOp, position: int, call: Call | None, launch: Launch | None
) -> tuple[KernelReport, Timeline | None]:
    name = marks.KERNEL.of(op)
    room = occupancy(op, position, source, target, chip) if target.family == "cuda" else None
    if call is None or launch is None:
        return KernelReport(name, memories(op, target), room, None), None
    values = (plain(value) if isinstance(value, np.generic) else value for value in launch.parameters)
    setting = Setting(op, target, chip, call, dict(zip(kernel_parameters(op), values, strict=True)))
    found, replay = estimate(setting, launch.blocks, room)
    timeline = make_timeline(f"{name}({call}) on {chip.device}", replay, found, chip["clock_ghz"])
    return KernelReport(name, memories(op, target), room, found), timeline
