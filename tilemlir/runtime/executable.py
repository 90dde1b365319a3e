"""A build, ready to be launched. A hit in the cache comes here, so what only a call needs is imported by that call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilemlir.driver.building import Build
    from tilemlir.runtime.plan import Launch, Plan


class Executable:
    def __init__(self, build: Build) -> None:
        self.build, self.is_cuda = build, build.target.startswith("sm_")

    @cached_property
    def whole(self) -> Executable:
        """The one with every kernel."""
        return self if self.build.finish is None else Executable(self.build.finish())

    @cached_property
    def plan(self) -> Plan:
        from tilemlir.runtime.plan import Plan

        return Plan(self.build.host_code(), self.build.written.signature)

    def launches(self, checked: Sequence[Any], cores: int) -> tuple[Executable, tuple[Launch, ...]]:
        """The one that holds the kernels of a call, and what `Plan.launches` gives for it."""
        launches = self.plan.launches(checked, cores)
        if self.build.finish is None or all(launch.kernel for launch in launches):
            return self, launches
        return self.whole.launches(checked, cores)

    @cached_property
    def device_call(self) -> Callable[[Sequence[object]], None]:
        from tilemlir.runtime.device import DeviceCall
        from tilemlir.runtime.npu import NpuCall

        return DeviceCall(self) if self.is_cuda else NpuCall(self.build.source, self.build.target, self.plan)
