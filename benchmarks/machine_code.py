"""Reads the main loops, registers and spills out of any compiler's cubin, with NVIDIA's own tools."""

import re
import subprocess
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?([A-Z][^;]*?)\s*;", re.MULTILINE)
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
    code = {int(address, 16): text for address, text in _INSTRUCTION.findall(dump("-sass", cubin))}
    loops = []
    for address, text in code.items():
        if (jump := re.match(r"BRA\b.*\b0x([0-9a-f]+)$", text)) and int(jump[1], 16) <= address:
            loops.append([at for at in code if int(jump[1], 16) <= at <= address])
    # A retry of a barrier wait stands after the kernel's exit and jumps back, which is no loop of the program.
    loops = [loop for loop in loops if not any(code[at].startswith("EXIT") for at in loop)]

    def tightest(pattern: str) -> list[int]:
        return min((loop for loop in loops if any(re.match(pattern, code[at]) for at in loop)), key=len, default=[])

    counted = {*tightest(_MMAS), *tightest(_EXPONENTIALS)} if tightest(_MMAS) else set()
    last = max(at for at, text in code.items() if text.startswith("EXIT"))
    texts = [code[at] for at in counted] or [text for at, text in code.items() if at <= last]
    mmas = [found[0] for text in texts if (found := re.match(_MMAS, text))]
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", dump("-res-usage", cubin)).groups()
    return MachineCode(len(texts), len(mmas), "".join(mmas[:1]), int(registers), int(stack))
