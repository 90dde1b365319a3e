"""A build, ready to be launched. A hit in the cache comes here, so what only a call needs is imported by that call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tilemlir.driver.assembling import spill_remarks
from tilemlir.driver.nvrtc import compile_source

if TYPE_CHECKING:
    from tilemlir.diagnostics import Remark
    from tilemlir.driver.building import Build
    from tilemlir.runtime.fitting import Fitter
    from tilemlir.runtime.host_code import Deciding
    from tilemlir.runtime.plan import Launch, Plan

Scratch = list[tuple[tuple[int, ...], str]]
"""The shape and the type of each array to allocate."""


class Executable:
    def __init__(
        self, build: Build, is_fitted: bool = False, flags: Sequence[str] = (), first: Executable | None = None
    ) -> None:
        """`flags` are the user's own, for bisheng. `first` is the one that this is a variant of."""
        self._flags = flags
        self.spills: dict[Remark, None] = first.spills if first else {}
        """What ptxas has said of the kernels that it has built so far, in any variant."""
        self.build, self.is_cuda = build, build.target.startswith("sm_")
        self.may_fit = not is_fitted and build.finish is not None
        self.deciding: Deciding | None = None
        """Of a fitted variant: all that makes a call take it, if compiled host code can test that."""
        self._fitted: dict[object, Executable] = {}

    @cached_property
    def whole(self) -> Executable:
        """The one with every kernel."""
        return self if self.build.finish is None else Executable(self.build.finish(), first=self)

    @cached_property
    def plan(self) -> Plan:
        from tilemlir.runtime.plan import Plan

        return Plan(self.build.host_code(), self.build.written.signature)

    @cached_property
    def _fitter(self) -> Fitter:
        from tilemlir.runtime.fitting import Fitter

        return Fitter(self.build, self.plan)

    def cubin(self, architecture: str, position: int | None = None) -> bytes:
        """Of one kernel, or of the whole source."""
        compiled = compile_source(self.build.source, architecture, position)
        self.spills.update(dict.fromkeys(spill_remarks(self.build.kernels, compiled.log)))
        return compiled.cubin

    def fitted(self, checked: Sequence[Any], may_allocate: bool = True) -> tuple[Executable, Scratch]:
        """The one that suits the alignments of a call's tensors, and the arguments that it takes after theirs."""
        if not self.may_fit or (fit := self._fitter.fit(checked, may_allocate)) is None:
            return self, []
        if fit not in self._fitted:
            self._fitted[fit] = Executable(self._fitter.build(fit), is_fitted=True, first=self)
            self._fitted[fit].deciding = self._fitter.deciding(fit)
        return self._fitted[fit], list(fit.scratch(checked))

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

        return (
            DeviceCall(self) if self.is_cuda else NpuCall(self.build.source, self.build.target, self.plan, self._flags)
        )
