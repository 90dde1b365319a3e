"""Compiles small CUDA kernels with NVRTC and runs them in the emulator."""

from functools import cache
from pathlib import Path

import numpy as np
from cuda.bindings import nvrtc

from tilemlir.sim import ptx

KERNELS = Path(__file__).parent / "kernels"


@cache
def compile_cuda(source, arch="90a"):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = [f"--gpu-architecture=compute_{arch}".encode(), b"--generate-line-info", b"--device-int128"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    text = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, text)
    nvrtc.nvrtcDestroyProgram(program)
    return text.rstrip(b"\0").decode()


def run(source, *params, threads=32, blocks=1, shared_bytes=0, arch="90a", **options):
    """Launch the kernel `k` of `source`."""
    return ptx.launch(
        compile_cuda(source, arch),
        "k",
        grid=(blocks, 1, 1),
        block=(threads, 1, 1),
        shared_bytes=shared_bytes,
        params=params,
        source=source,
        **options,
    )


def kernel(parameters, body, before=""):
    """The source of a kernel `k`, in which `t` is the thread's index."""
    return f'{before}\nextern "C" __global__ void k({parameters}) {{\nconst int t = threadIdx.x;\n{body}\n}}\n'


def aligned(array):
    """A copy at a multiple of 32 bytes."""
    room = np.zeros(array.nbytes + 32, np.uint8)
    copy = room[-room.ctypes.data % 32 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def packed(values, bits):
    """Rows of elements that are narrower than a byte, with no gaps and the lowest bits first."""
    digits = np.unpackbits(values.view(np.uint8)[..., None], -1, bits, "little")
    return np.packbits(digits.reshape(len(values), -1), -1, "little")


def interleaved_scales(codes):
    """Pieces of 512 bytes for 128 rows and 4 factors, in which 16 bytes hold the rows r, r + 32, r + 64 and r + 96."""
    return np.ascontiguousarray(codes.reshape(len(codes) // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4))


def lines_with(source, text):
    return [number for number, line in enumerate(source.split("\n"), 1) if text in line]


def without(source, mark):
    """`source` with the lines that end in the comment `// mark` left blank."""
    lines = source.split("\n")
    kept = ["" if line.endswith(f"// {mark}") else line for line in lines]
    assert kept != lines
    return "\n".join(kept)
