"""Calls a kernel on an Ascend NPU, through its C launcher and on PyTorch's stream."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tilemlir.diagnostics import CompileError
from tilemlir.driver.bisheng import load_library
from tilemlir.lowering.c_names import function_identifier
from tilemlir.runtime.c_calls import CLauncher, check_on_npu
from tilemlir.runtime.plan import Plan
from tilemlir.runtime.simulation import typical_cores


class NpuCall:
    def __init__(self, source: str, target: str, plan: Plan, flags: Sequence[str]) -> None:
        self._source, self._target, self._plan, self._flags = source, target, plan, flags
        self._name = function_identifier(plan.signature.name)

    @cached_property
    def _launcher(self) -> CLauncher:
        library = load_library(self._source, self._target, self._flags)
        try:
            return CLauncher(library, self._name, self._plan.signature)
        except AttributeError:
            raise CompileError(f"the source must define {self._name} and {self._name}_workspace_size") from None

    def __call__(self, args: Sequence[Any]) -> None:
        checked = check_on_npu(self._plan.signature, args)
        self._plan.launches(checked, typical_cores(self._target))  # it can say which assertion fails
        self._launcher.call_on_npu(args, checked)
