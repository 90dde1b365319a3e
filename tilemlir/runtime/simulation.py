"""Hands a call to the simulator for its target. Each returns what it counted, launch by launch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemlir.driver.nvrtc import compile_source
from tilemlir.lowering.c_names import function_identifier
from tilemlir.runtime.c_calls import c_arguments, spell_status
from tilemlir.runtime.plan import Array, Plan, TensorMap
from tilemlir.runtime.source_labels import read_labels
from tilemlir.sim.allocations import Allocations
from tilemlir.sim.errors import SimulationError
from tilemlir.targets.figures import figures_of

if TYPE_CHECKING:
    from tilemlir.sim import ascend, ptx

_MAP_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "int32": "s32", "int64": "s64"}
"""Any other type is copied as the unsigned integer of its size."""
_WORKSPACE_ALIGNMENT = 512


def typical_cores(target: str) -> int:
    return int(figures_of(target)["cores"])


def simulate_cuda(source: str, target: str, plan: Plan, args: Sequence[Any], cores: int) -> list[ptx.Stats]:
    from tilemlir.sim import ptx

    def concrete(parameter: Array | TensorMap | np.generic) -> Any:
        if isinstance(parameter, np.generic):
            return parameter
        array = np.asarray(args[parameter.argument])
        if isinstance(parameter, Array):
            return array
        element = _MAP_TYPES.get(parameter.dtype.name, f"u{8 * parameter.dtype.itemsize}")
        return ptx.TensorMap(array, element, parameter.sizes, parameter.strides, parameter.box, parameter.swizzle)

    launches = plan.launches(plan.signature.check(args), cores)
    reachable = _pointed_to(args) if "tl::pointer<" in source else []
    codes = [compile_source(source, target, launch.position).ptx for launch in launches]
    return [
        ptx.launch(
            code,
            launch.kernel,
            grid=(launch.blocks, 1, 1),
            block=(launch.threads, 1, 1),
            shared_bytes=launch.shared_bytes,
            params=[concrete(parameter) for parameter in launch.parameters],
            source=source,
            labels=read_labels(source),
            names=launch.names,
            reachable=reachable,
        )
        for launch, code in zip(launches, codes, strict=True)
    ]


def _pointed_to(args: Sequence[Any]) -> list[tuple[str, Any]]:
    """The live arrays into which a 64-bit argument, or an element of one, points."""
    numbers = [each.ravel().view(np.int64) for each in map(np.asarray, args) if each.dtype in (np.int64, np.uint64)]
    found = Allocations().pointed_to(np.concatenate(numbers)) if numbers else []
    return [(f"the array at {array.ctypes.data:#x}", array) for array in found]


def simulate_ascend(source: str, target: str, plan: Plan, args: Sequence[Any], cores: int) -> list[ascend.Launch]:
    """The model runs the emitted launcher too. The plan is asked first, since it can say which assertion fails."""
    from tilemlir.sim import ascend

    def call(function: str, named: Sequence[tuple[str, Any]], returns: type[np.generic]) -> ascend.Result:
        names, values = [name for name, _ in named], [value for _, value in named]
        model = partial(ascend.call, arch=target, cores=cores, labels=labels, entries=both)
        return model(source, function, values, names=names, returns=returns)

    checked = plan.signature.check(args)
    plan.launches(checked, cores)
    launcher, arguments = function_identifier(plan.signature.name), c_arguments(plan.signature, args, checked)
    labels, both = read_labels(source), (launcher, f"{launcher}_workspace_size")
    scalars = [(name, value) for name, value in arguments if not isinstance(value, np.ndarray)]
    size = int(call(f"{launcher}_workspace_size", scalars, np.uint64).value or 0)
    extra = [("workspace", _workspace(size) if size else None), ("workspace_bytes", np.uint64(size)), ("stream", None)]
    result = call(launcher, [*arguments, *extra], np.int32)
    if status := int(result.value or 0):
        raise SimulationError(spell_status(launcher, status))
    return list(result.launches)


def _workspace(size: int) -> np.ndarray[Any, Any]:
    """All ones, which is NaN in every float type, so that a read of what nothing wrote shows."""
    memory = np.full(size + _WORKSPACE_ALIGNMENT, 0xFF, np.uint8)
    return memory[-memory.ctypes.data % _WORKSPACE_ALIGNMENT :][:size]
