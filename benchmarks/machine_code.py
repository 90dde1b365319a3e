"""Reads the main loops, registers and spills out of any compiler's cubin, with NVIDIA's own tools."""

import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path

from benchmarks.sass_loops import loop_tree, parse

_MMAS, _EXPONENTIALS = r"HMMA|HGMMA|UTCHMMA", r"MUFU\.EX2"


@dataclass(frozen=True)
class MachineCode:
    instructions: int
    """Of the main loops, or of the whole kernel if it multiplies no matrices."""
    mmas: int
    mma: str
    registers: int
    stack_bytes: int

    def per_step_of(self, other: "MachineCode") -> float:
        """Its instructions for as many mmas as the other's loop has, in case it was unrolled further."""
        unrolled = self.mma == other.mma and self.mmas > other.mmas
        return self.instructions * (other.mmas / self.mmas if unrolled else 1)

    def __str__(self) -> str:
        mmas = f" ({self.mmas} {self.mma})" * bool(self.mmas)
        return f"{self.instructions}{mmas}, {self.registers}, {self.stack_bytes}"


def _tool(name: str) -> Path:
    return Path(next(file.locate() for file in files(f"nvidia-cuda-{name}") if file.name == name))


def dump(flag: str, cubin: Path) -> str:
    environment = dict.fromkeys(("NVDISASM_PATH", "PATH"), str(_tool("nvdisasm").parent))
    command = [_tool("cuobjdump"), flag, cubin]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def read_cubin(cubin: Path) -> MachineCode:
    """The main loops are the tightest with mmas, and the tightest with exponentials if that is another."""
    code = parse(dump("-sass", cubin))
    loops = [range(loop.first, loop.last + 1) for loop in loop_tree(code).walk()[1:]]

    def tightest(pattern: str) -> range:
        holding = (loop for loop in loops if any(code[at].matches(pattern) for at in loop))
        return min(holding, key=len, default=range(0))

    counted = {*tightest(_MMAS), *tightest(_EXPONENTIALS)} if tightest(_MMAS) else set()
    counted = counted or range(1 + max(at for at, instruction in enumerate(code) if instruction.matches("EXIT")))
    mmas = [found[0] for at in counted if (found := re.match(_MMAS, code[at].opcode))]
    return MachineCode(len(counted), len(mmas), "".join(mmas[:1]), *registers_and_stack(cubin))


def registers_and_stack(cubin: Path) -> tuple[int, int]:
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", dump("-res-usage", cubin)).groups()
    return int(registers), int(stack)
