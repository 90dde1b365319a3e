"""Compiles emitted CUDA with NVRTC, which needs neither a GPU nor a CUDA toolkit."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from tilemlir.diagnostics import CompileError
from tilemlir.driver.cache import Entry, wheel_version

SOURCE_NAME = "kernel.cu"

# ptxas prints these as information and goes on, having serialised wgmma, dropped setmaxnreg or added a wait.
_DEGRADED = re.compile(r"^.*\bC75\d\d\b.*$", re.MULTILINE)


class DegradedError(CompileError):
    """ptxas made a cubin, but not of the kernel as it is written."""


@dataclass(frozen=True)
class Compiled:
    """Each product is made on first use, so that a simulation does not pay for ptxas."""

    source: str
    target: str
    only: int | None

    @cached_property
    def ptx(self) -> str:
        """With line information, which the emulator's reports need."""
        ptx, _ = self._build("PTX", self.target.replace("sm_", "compute_"))
        return ptx.rstrip(b"\0").decode(errors="replace")

    @property
    def cubin(self) -> bytes:
        return self._assembled[0]

    @property
    def log(self) -> str:
        """What the build of the cubin printed, with the registers and spills of each kernel."""
        return self._assembled[1]

    @cached_property
    def _assembled(self) -> tuple[bytes, str]:
        cubin, log = self._build("CUBIN", self.target, "--ptxas-options=-v")
        if messages := _DEGRADED.findall(log):
            raise DegradedError(f"ptxas could not build the kernel for {self.target} as it is written", notes=messages)
        return cubin, log

    def _build(self, product: str, architecture: str, *options: str) -> tuple[bytes, str]:
        flags = [f"-arch={architecture}", "-std=c++17", "--generate-line-info", *options]
        flags += [] if self.only is None else [f"-DTL_ONLY={self.only}"]
        entry = Entry("nvrtc", _version(), product, *flags, self.source)
        if (found := entry.read()) is not None:
            log_bytes, _, data = found.partition(b"\0")
            return data, log_bytes.decode()
        data, log = self._run(product, flags)
        entry.write(log.encode() + b"\0" + data)
        return data, log

    def _run(self, product: str, flags: list[str]) -> tuple[bytes, str]:
        from tilemlir.driver.libnvrtc import nvrtc_version, run_nvrtc

        data, log = run_nvrtc(self.source.encode(errors="backslashreplace"), SOURCE_NAME, flags, product)
        if data is None and "invalid value for --gpu-architecture" in log:
            major, minor = nvrtc_version()
            raise CompileError(f"NVRTC {major}.{minor} does not know {self.target}; install a later release of it")
        if data is None:
            raise CompileError(f"NVRTC could not compile the source for {self.target}:\n{log.strip()}")
        return data, log


@lru_cache(maxsize=64)
def compile_source(source: str, target: str, only: int | None = None) -> Compiled:
    """`only` picks the kernel of one launch, by its position in the module. The default is the whole file."""
    if not target.startswith("sm_"):
        raise CompileError(f"PTX and cubins exist only for NVIDIA targets, not for {target}")
    return Compiled(source, target, only)


@cache
def _version() -> str:
    """That of its wheel, if it came in one: NVRTC reports no patch level, and loading it would double a hit's time."""
    if version := wheel_version("nvidia_cuda_nvrtc") + wheel_version("nvidia_cuda_nvrtc_cu12"):
        return version + wheel_version("cuda_bindings")  # which decides between the two
    from tilemlir.driver.libnvrtc import nvrtc_version

    return str(nvrtc_version())
