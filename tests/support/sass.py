"""Reads the machine code that ptxas made of a kernel, with NVIDIA's own disassembler."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.metadata import files

from tilemlir.driver.nvrtc import compile_source

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?([A-Z][^;]*?)\s*;", re.MULTILINE)


def _tool(name):
    return next(file.locate() for file in files(f"nvidia-cuda-{name}") if file.name == name)


@dataclass(frozen=True)
class Sass:
    code: list[tuple[int, str]]
    registers: int
    spilled_bytes: int

    def loop_with(self, opcode):
        """The instructions of the tightest loop that holds `opcode`."""
        loops = []
        for address, text in self.code:
            if (jump := re.match(r"BRA\b.*\b0x([0-9a-f]+)$", text)) and int(jump[1], 16) <= address:
                loops.append([inner for at, inner in self.code if int(jump[1], 16) <= at <= address])
        # A retry of a barrier wait stands after the kernel's exit and jumps back, which is no loop of the program.
        return min((loop for loop in loops if count(loop, opcode) and not count(loop, "EXIT")), key=len)


def count(instructions, opcode):
    return sum(re.match(rf"{opcode}\b", text) is not None for text in instructions)


def disassemble(source, target, variant=0):
    built = compile_source(source, target, only=variant)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(built.cubin)
        cubin.flush()
        environment = {"NVDISASM_PATH": str(_tool("nvdisasm").parent), "PATH": str(_tool("nvdisasm").parent)}
        listing = subprocess.run(
            [_tool("cuobjdump"), "-sass", cubin.name], env=environment, capture_output=True, text=True, check=True
        ).stdout
    return Sass(
        [(int(address, 16), text) for address, text in _INSTRUCTION.findall(listing)],
        int(re.search(r"Used (\d+) registers", built.log)[1]),
        int(re.search(r"(\d+) bytes spill stores", built.log)[1]) + int(re.search(r"(\d+) bytes stack", built.log)[1]),
    )
