"""A pretended GPU behind the real driver and runtime interfaces, for testing launch code with no card.

It records each launch, refuses what cuda.h says that the driver refuses, and runs the launch in our PTX emulator.
The PTX comes from the loaded cubin, which carries it as line information. Device memory is host memory.

    python -m tests.support.stub_card pytest tests/gpu       runs a module with the stub as its driver
"""

import ctypes
import re
import runpy
import struct
import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.nvcc import shared_library
from tilemlir.sim import ptx

INVALID_VALUE, INVALID_DEVICE, INVALID_CONTEXT, NO_BINARY, NOT_FOUND, LAUNCH_FAILED = 1, 101, 201, 209, 500, 719
MAP_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16")
DEFAULT_SHARED_LIMIT = 48 * 1024


class Refusal(Exception):
    """The arguments are a status and the reason."""


def require(condition, status, reason):
    if not condition:
        raise Refusal(status, reason)


@dataclass(frozen=True)
class Model:
    name: str
    capability: int
    cores: int
    shared_bytes: int


MODELS = (
    Model("Stub H100", 90, 2, 232448),
    Model("Stub H100", 90, 3, 232448),
    Model("Stub A10", 86, 2, 101376),
    Model("Stub B300", 103, 2, 232448),
    Model("Stub RTX 5090", 120, 2, 101376),
    Model("Stub GB10", 121, 2, 101376),
    Model("Stub Thor", 110, 2, 232448),
)


@dataclass
class Function:
    name: str
    code: str
    device: int
    shared_limit: int = DEFAULT_SHARED_LIMIT

    def parameter_sizes(self):
        declared = re.search(rf"\.entry {self.name}\((.*?)\)", self.code, re.DOTALL)[1]
        found = re.findall(r"\.param[^,]*? \.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?", declared)
        return [int(bits) // 8 * int(count or 1) for bits, count in found]


@dataclass(frozen=True)
class Encoded:
    """The arguments of one cuTensorMapEncodeTiled."""

    address: int
    dtype: str
    sizes: tuple
    strides: tuple
    box: tuple
    swizzle: int


@dataclass(frozen=True)
class Recorded:
    kernel: str
    grid: tuple
    block: tuple
    shared_bytes: int
    parameters: tuple
    dependent: bool
    device: int = field(default=0, compare=False)
    stream: int = field(default=0, compare=False)


def embedded_ptx(cubin):
    """From the address of an ELF image."""
    (table,), (width, count, names_at) = unpack("<Q", cubin + 0x28), unpack("<3H", cubin + 0x3A)
    sections = [unpack("<I20xQQ", cubin + table + index * width) for index in range(count)]
    for name, start, size in sections:
        if ctypes.string_at(cubin + sections[names_at][1] + name).startswith(b".nv_debug_ptx_txt"):
            return ctypes.string_at(cubin + start, size).replace(b"\0", b"\n").decode()
    raise Refusal(NO_BINARY, "the stub needs a cubin that was built with line information")


def unpack(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def store(layout, address, value):
    ctypes.memmove(address, struct.pack(layout, value), struct.calcsize(layout))


class StubCard:
    """Each `cu...` method serves the function of that name. A context is its device's number plus one."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="stub-cuda-")
        self.library = Path(self._folder.name, "libcuda.so.1")
        source = Path(__file__).with_name("stub_cuda.cpp")
        shared_library(source, self.library, "--cudart=none", "-Xlinker=-soname=libcuda.so.1", "-ldl")
        self._handler = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int)(self._serve)
        ctypes.CDLL(str(self.library)).stub_set_handler(self._handler)
        self.memory, self.contexts, self.modules, self.functions, self.maps = {}, [], [], {}, []
        self.reset()

    def reset(self):
        self.calls, self.launches, self.refusals, self.synchronised = [], [], [], []
        self.executes = True
        self.failing = {}

    def adopt(self, array):
        """Makes a contiguous array count as device memory."""
        self.memory[array.ctypes.data] = array.reshape(-1).view(np.uint8)

    def _serve(self, name, words, count):
        name = name.decode().removesuffix("_v2")
        self.calls.append(name)
        try:
            require(name not in self.failing, self.failing.get(name), "the test asked for it")
            getattr(self, name)(*unpack(f"<{count}Q", words))
        except Exception as error:  # it cannot cross the C frames
            self.refusals.append(error)
            print(f"stub card: {name}: {error!r}", file=sys.stderr)
            return error.args[0] if isinstance(error, Refusal) else LAUNCH_FAILED
        return 0

    def _bytes_from(self, address):
        starts = [start for start, data in self.memory.items() if start <= address <= start + data.size]
        return self.memory[max(starts)][address - max(starts) :] if starts else None

    def _device(self):
        require(self.contexts, INVALID_CONTEXT, "no context is current")
        return self.contexts[-1] - 1

    def cuInit(self, flags):
        require(flags == 0, INVALID_VALUE, "the flags must be 0")

    def cuDeviceGet(self, device, ordinal):
        require(ordinal < len(MODELS), INVALID_DEVICE, "no such device")
        store("<i", device, ordinal)

    def cuDeviceGetName(self, name, length, device):
        store(f"{length}s", name, MODELS[device].name.encode())

    def cuDeviceGetAttribute(self, value, which, device):
        model = MODELS[device]
        known = {16: model.cores, 75: model.capability // 10, 76: model.capability % 10, 97: model.shared_bytes}
        store("<i", value, known[which])

    cudaDeviceGetAttribute = cuDeviceGetAttribute  # the two enums agree

    def cudaGetDevice(self, device):
        store("<i", device, 0)

    def cuDevicePrimaryCtxRetain(self, context, device):
        store("<Q", context, device + 1)

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, context):
        store("<Q", context, self.contexts.pop())

    def cuCtxSynchronize(self):
        self._device()

    def cuStreamSynchronize(self, stream):
        self._device()
        self.synchronised.append(stream)

    def cuMemAlloc(self, address, size):
        self._device()
        require(size, INVALID_VALUE, "an allocation cannot be empty")
        data = np.full(size + 256, 0xFF, np.uint8)
        data = data[-data.ctypes.data % 256 :][:size]
        self.adopt(data)
        store("<Q", address, data.ctypes.data)

    def cuMemFree(self, address):
        self._device()
        del self.memory[address]

    def cuMemcpyHtoD(self, to, source, size):
        require(self._bytes_from(to).size >= size, INVALID_VALUE, "the copy leaves its allocation")
        ctypes.memmove(to, source, size)

    def cuMemcpyDtoH(self, to, source, size):
        require(self._bytes_from(source).size >= size, INVALID_VALUE, "the copy leaves its allocation")
        ctypes.memmove(to, source, size)

    def cuModuleLoadData(self, module, image):
        code, capability = embedded_ptx(image), MODELS[self._device()].capability
        built = int(re.search(r"\.target sm_(\d+)", code)[1])
        require(built // 10 == capability // 10 and built <= capability, NO_BINARY, f"the cubin is for sm_{built}")
        self.modules.append((code, self._device()))
        store("<Q", module, len(self.modules))

    def cuModuleGetFunction(self, function, module, name):
        (code, device), name = self.modules[module - 1], ctypes.string_at(name).decode()
        require(f".entry {name}(" in code, NOT_FOUND, f"the module has no kernel {name}")
        self.functions[handle := len(self.functions) + 1] = Function(name, code, device)
        store("<Q", function, handle)

    def register_function(self, fat_binary, function, name):
        image = ctypes.string_at(fat_binary, sum(unpack("<6xHQ", fat_binary)))
        code = embedded_ptx(fat_binary + image.index(b"\x7fELF"))
        self.functions[function] = Function(ctypes.string_at(name).decode(), code, 0)

    def cuFuncSetAttribute(self, function, which, value):
        function = self.functions[function]
        require(which == 8, INVALID_VALUE, "the stub knows only the limit of dynamic shared memory")
        require(value <= MODELS[function.device].shared_bytes, INVALID_VALUE, "the card has less shared memory")
        function.shared_limit = value

    cudaFuncSetAttribute = cuFuncSetAttribute

    def cuTensorMapEncodeTiled(self, to, dtype, rank, address, sizes, strides, box, steps, *modes):
        interleave, swizzle, promotion, fill = modes
        require(to % 64 == 0, INVALID_VALUE, "a tensor map must be aligned to 64 bytes")
        require(strides, INVALID_VALUE, "the strides are a null pointer")
        require((interleave, promotion, fill) == (0, 2, 0), INVALID_VALUE, f"unexpected modes {modes}")
        require(unpack(f"<{rank}I", steps) == (1,) * rank, INVALID_VALUE, "unexpected element strides")
        extents = unpack(f"<{rank}Q", sizes), unpack(f"<{rank - 1}Q", strides), unpack(f"<{rank}I", box)
        self._store_map(to, Encoded(address, MAP_TYPES[dtype], *extents, (0, 32, 64, 128)[swizzle]))

    def cuTensorMapReplaceAddress(self, to, address):
        mark, number = unpack("<8sQ", to)
        require(mark == b"stub map", INVALID_VALUE, "the tensor map has not been encoded")
        self._store_map(to, replace(self.maps[number], address=address))

    def _store_map(self, to, encoded):
        self._for_emulator(encoded)  # which checks the driver's limits
        self.maps.append(encoded)
        store("128s", to, b"stub map" + struct.pack("<Q", len(self.maps) - 1))

    def cuLaunchKernelEx(self, function, *arguments):
        *arguments, extra = arguments
        require(not extra, INVALID_VALUE, "the stub takes no packed parameters")
        require(self.functions[function].device == self._device(), INVALID_CONTEXT, "loaded in another context")
        self.cudaLaunchKernelExC(function, *arguments)

    def cudaLaunchKernelExC(self, function, *arguments):
        function, grid, block = self.functions[function], arguments[:3], arguments[3:6]
        shared_bytes, stream, parameters, early = arguments[6:]
        require(early < 2, INVALID_VALUE, "the stub knows only the attribute of a dependent launch")
        require(all(grid) and all(block), INVALID_VALUE, "the grid or the block is empty")
        require(shared_bytes <= function.shared_limit, INVALID_VALUE, "the limit of shared memory was not raised")
        sizes = function.parameter_sizes()
        values = map(ctypes.string_at, unpack(f"<{len(sizes)}Q", parameters), sizes)
        values = tuple(self.maps[struct.unpack_from("<8xQ", v)[0]] if v[:8] == b"stub map" else v for v in values)
        place = function.device, stream
        self.launches.append(Recorded(function.name, grid, block, shared_bytes, values, bool(early), *place))
        if self.executes:
            params = [self._for_emulator(value) for value in values]
            ptx.launch(function.code, function.name, grid=grid, block=block, shared_bytes=shared_bytes, params=params)

    def _for_emulator(self, value):
        if isinstance(value, Encoded):
            data = self._bytes_from(value.address)
            require(data is not None, INVALID_VALUE, "the tensor is not in device memory")
            return ptx.TensorMap(data, value.dtype, value.sizes, value.strides, value.box, value.swizzle)
        data = self._bytes_from(int.from_bytes(value, "little")) if len(value) == 8 else None
        return value if data is None else data


@cache
def stub_card():
    """Loaded under the driver's own name, which is how cuda-bindings comes to find it. It stays for the process."""
    return StubCard()


if __name__ == "__main__":
    stub_card()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
