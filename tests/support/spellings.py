"""Each sample in MLIR, in Python, and in Python with its loop written in the two other ways."""

import inspect
import runpy
import tempfile
from importlib import import_module
from pathlib import Path

import tilemlir
from examples.python import PROGRAMS
from tests.support.end_to_end import kernel_path
from tests.support.sass import disassemble

_GEMM_LOOP = "for k in T.Pipelined(T.ceildiv(K, 64)):"
_WITH_STEP = {_GEMM_LOOP: "for k in T.Pipelined(0, K, step=64):", "k * 64": "k"}
_RUNNING = {_GEMM_LOOP: f"at = 0\n        {_GEMM_LOOP}", "k * 64": "at", "T.gemm(": "at += 64\n            T.gemm("}
EDITS = {
    "add": {
        "step": {"step in T.Pipelined(16,": "row in T.Pipelined(block * 64, block * 64 + 64, step=4,",
                 "row = block * 64 + step * 4": ""},
        "running": {"for step in": "row = block * 64\n        for step in", "row = block * 64 + step * 4": "",
                    "Z[row : row + 4, :])": "Z[row : row + 4, :])\n            row += 4"},
    },
    "gemm_relu": {"step": _WITH_STEP, "running": _RUNNING},
    "linear_silu": {"step": _WITH_STEP, "running": _RUNNING},
    "gemm_split_k": {
        "step": {"part * 4": "part * 256", "first + 4, T.ceildiv(K, 64)),": "first + 256, K), step=64,", "k * 64": "k"},
        "running": {"part * 4": "part * 4\n        at = part * 256", "k * 64": "at",
                    "T.gemm(": "at += 64\n            T.gemm("},
    },
    "attention": {
        "step": {"(queries + 1):": "(0, (queries + 1) * BLOCK, step=BLOCK):", "keys * BLOCK": "keys",
                 "keys == queries": "keys == queries * BLOCK"},
        "running": {"for keys in": "at = 0\n        for keys in", "keys * BLOCK": "at",
                    "keys == queries": "at == queries * BLOCK", "(p, v, out)": "(p, v, out)\n            at += BLOCK"},
    },
}  # fmt: skip
_ROWS, _SQUARE = (32768, 4096), (1024, 1024)
_SHAPES = {
    "add": (_SQUARE,) * 3,
    "gemm_relu": (_SQUARE,) * 3,
    "linear_silu": (_SQUARE, _SQUARE, (1024,), _SQUARE),
    "gemm_split_k": (_SQUARE,) * 3,
    "softmax": (_ROWS, _ROWS),
    "rmsnorm": (_ROWS, (4096,), _ROWS, 1e-6),
    "gather": ((65536,),) * 3,
    "attention": ((8, 2048, 128),) * 4,
}


def spellings_of(name):
    return ["mlir", "python", *EDITS.get(name, ())]


def compile_spelling(name, spelling, target):
    if spelling not in EDITS.get(name, ()):
        return tilemlir.compile(kernel_path(name) if spelling == "mlir" else PROGRAMS[name], target)
    home = {"add": "elementwise", "attention": "attention"}.get(name, "gemm")
    source = inspect.getsource(import_module(f"examples.python.{home}"))
    before, start, rest = source.partition(f"def {name}(")
    body = rest.partition("@T.prim_func")[0]
    for old, new in EDITS[name][spelling].items():
        assert old in body, old
        body = body.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"{name}.py")).write_text(before + start + body)
        return tilemlir.compile(runpy.run_path(str(path))[name], target)


def cost(name, spelling, target):
    """On NVIDIA, the instructions of the main loops, or of the kernel if it has no loop. On Ascend, the estimate."""
    kernel = compile_spelling(name, spelling, target)
    if target.startswith("dav"):
        return kernel.report(*_SHAPES[name]).kernels[0].estimate.seconds
    sass = disassemble(kernel.source, target)
    if name not in EDITS:
        return max(at for at, (_, text) in enumerate(sass.code) if text.startswith("EXIT")) + 1
    opcodes = ["FADD"] if name == "add" else ["(HMMA|HGMMA|UTCHMMA)", *["MUFU.EX2"] * (name == "attention")]
    return sum(map(len, {tuple(sass.loop_with(opcode)) for opcode in opcodes}))


def check_spellings(name, target, spellings):
    costs = {spelling: cost(name, spelling, target) for spelling in spellings}
    assert max(costs.values()) <= 1.02 * min(costs.values()), costs
