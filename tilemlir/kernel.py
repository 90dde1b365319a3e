"""`tilemlir.compile`, and the kernel that it returns."""

from __future__ import annotations

import numbers
from functools import cached_property
from typing import TYPE_CHECKING

from xdsl.dialects.func import FuncOp

from tilemlir.diagnostics import Remark, collect_remarks
from tilemlir.dialects import make_context
from tilemlir.dialects.tile import marks
from tilemlir.dialects.tile.language import check_module
from tilemlir.loading import Program, load_module, select_function
from tilemlir.passes import internal_errors, run_passes
from tilemlir.pipelines import emit_source, standard_pipeline
from tilemlir.runtime.nvrtc import compile_source
from tilemlir.targets import find_target
from tilemlir.targets.description import Target

if TYPE_CHECKING:
    from tilemlir.runtime.device import DeviceCall
    from tilemlir.runtime.plan import Plan

_MOST_CORES = 1024


def compile(program: Program, target: str, *, entry: str | None = None) -> Kernel:
    """Compiles `program` (IR text, a `Path` or a module) for a chip, such as "sm_90a" or "dav-2201".

    `entry` names the function where there are several; the others are left out. Raises `CompileError`.
    """
    if not isinstance(target, str):
        raise TypeError(f"a target is a name such as 'sm_90a', not {type(target).__name__}")
    chip, module = find_target(target), load_module(program)
    if marks.TARGET not in module.attributes:  # one that names its target may hold kernels written by hand
        check_module(module)
    function = select_function(module, entry)
    written = function.clone()
    for other in [op for op in module.ops if op is not function]:
        module.body.block.erase_op(other)
    with collect_remarks() as remarks:
        run_passes(make_context(), module, standard_pipeline(target))
        with internal_errors("the emitter", module):
            source = emit_source(module)
    return Kernel(source, chip, written, select_function(module), tuple(remarks))


class Kernel:
    """A compiled function. Make one with `tilemlir.compile`."""

    def __init__(
        self, source: str, target: Target, written: FuncOp, lowered: FuncOp, remarks: tuple[Remark, ...]
    ) -> None:
        self._source, self._target, self._remarks = source, target, remarks
        self._written, self._lowered = written, lowered

    def __repr__(self) -> str:
        return f"<tilemlir kernel @{self._written.sym_name.data} for {self._target.name}>"

    @property
    def source(self) -> str:
        """CUDA C++ or Ascend C: one self-contained file, with the kernels and their C launcher."""
        return self._source

    @property
    def ptx(self) -> str:
        """The whole file, compiled on first use. NVIDIA only; needs the `cuda` extra."""
        return compile_source(self._source, self._target.name).ptx

    @property
    def cubin(self) -> bytes:
        """The whole file, compiled on first use. NVIDIA only; needs the `cuda` extra."""
        return compile_source(self._source, self._target.name).cubin

    @property
    def remarks(self) -> tuple[Remark, ...]:
        """What the compiler had to give up. Each has a `message`, `file`, `line` and `column`."""
        return self._remarks

    def with_source(self, source: str) -> Kernel:
        """The same kernel with hand-edited source, which must keep the kernels' names and parameters."""
        if not isinstance(source, str):
            raise TypeError(f"a kernel's source is a str, not {type(source).__name__}")
        return Kernel(source, self._target, self._written, self._lowered, self._remarks)

    def simulate(self, *args: object, cores: int | None = None) -> None:
        """Runs the emitted code on the CPU, on NumPy arrays that it updates in place, and scalars.

        Raises `SimulationError` for a race or any other broken rule. `cores` is the number of SMs or AI cores to
        pretend; with few of them, small inputs make a persistent block take several tiles.
        """
        from tilemlir.runtime.simulation import TYPICAL_CORES, simulate_ascend, simulate_cuda

        if cores is None:
            cores = TYPICAL_CORES[self._target.name]
        if isinstance(cores, bool) or not isinstance(cores, numbers.Integral):
            raise TypeError(f"cores: expected an integer, got {type(cores).__name__}")
        if not 1 <= cores <= _MOST_CORES:
            raise ValueError(f"cores: {cores} is outside the range 1 to {_MOST_CORES}")
        simulator = simulate_cuda if self._target.family == "cuda" else simulate_ascend
        simulator(self._source, self._target.name, self._plan, args, int(cores))

    def __call__(self, *args: object) -> None:
        """Runs on the GPU that holds the tensors (PyTorch, CuPy or any DLPack), on the caller's current stream."""
        self._device_call(args)

    @cached_property
    def _plan(self) -> Plan:
        """Made on the first call, since it imports NumPy and ml_dtypes, which take longer than compiling."""
        from tilemlir.arguments import Signature
        from tilemlir.runtime.plan import Plan

        return Plan(self._lowered, Signature.of(self._written))

    @cached_property
    def _device_call(self) -> DeviceCall:
        from tilemlir.runtime.device import DeviceCall

        if self._target.family != "cuda":
            raise NotImplementedError(
                f"a kernel for {self._target.name} cannot be run on a device from Python yet: build kernel.source "
                "with bisheng and call its C launcher, or use kernel.simulate(...)"
            )
        return DeviceCall(self._source, self._target.name, self._plan)
