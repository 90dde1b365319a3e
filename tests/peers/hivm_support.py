"""Writes one vector loop as a tile program and in Huawei's HIVM dialect, and turns their output into Ascend C."""

import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from importlib.metadata import distribution

import numpy as np

TRIPS, WIDTH = 7, 512
ARRAYS = ("X", "Y", "Z")
_NUMPY = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


@dataclass(frozen=True)
class Loop:
    """Statements are `load X x`, `store x X`, or `add x y z` for z = x + y, and likewise `sub` and `mul`.

    An array has a row for each trip, and one more for the statements before and after the loop.
    """

    body: tuple[str, ...]
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()

    @property
    def tiles(self):
        words = (word for text in (*self.before, *self.body, *self.after) for word in text.split()[1:])
        return sorted(set(words) - set(ARRAYS))

    def run_in_numpy(self, arrays):
        values = dict(zip(ARRAYS, arrays, strict=True))
        for row, statements in [(TRIPS, self.before), *enumerate([self.body] * TRIPS), (TRIPS, self.after)]:
            for name, *operands, result in map(str.split, statements):
                if name == "load":
                    values[result] = values[operands[0]][row].copy()
                elif name == "store":
                    values[result][row] = values[operands[0]]
                else:
                    values[result] = _NUMPY[name](*map(values.get, operands))

    def _spell(self, spell):
        """The three parts, with `spell(row, name, *operands)` for each statement."""
        parts = (("%last", self.before), ("%row", self.body), ("%last", self.after))
        return ["\n".join(spell(row, *text.split()) for text in statements) for row, statements in parts]

    def as_tile_program(self):
        def spell(row, name, first, second, result=None):
            if name == "load":
                return f"tile.copy %{first}[{row}, %c0] to %{second} : !gm, !ub"
            if name == "store":
                return f"tile.copy %{first} to %{second}[{row}, %c0] : !ub, !gm"
            return f"""tile.parallel (%i, %j) in (1, {WIDTH}) {{
                %left = tile.load %{first}[%i, %j] : !ub
                %right = tile.load %{second}[%i, %j] : !ub
                %value = arith.{name}f %left, %right : f32
                tile.store %value, %{result}[%i, %j] : !ub
            }}"""

        before, body, after = self._spell(spell)
        allocs = "\n".join(f"%{tile} = tile.alloc : !ub" for tile in self.tiles)
        return f"""
            !gm = memref<{TRIPS + 1}x{WIDTH}xf32>
            !ub = !tile.buf<1x{WIDTH}xf32, shared>
            func.func @loop(%X: !gm, %Y: !gm, %Z: !gm) {{
              %c0 = arith.constant 0 : index
              %c1 = arith.constant 1 : index
              %last = arith.constant {TRIPS} : index
              tile.launch (%block) in (%c1) {{
                {allocs}
                {before}
                scf.for %row = %c0 to %last step %c1 {{
                  {body}
                }} {{tile.stages = 2}}
                {after}
              }}
              return
            }}"""

    def as_hivm(self, addresses):
        """`addresses` has the byte address of each buffer of each tile.

        Our buffers of a tile that is used outside the loop are for a core's next block. Here there is one block.
        """
        outside = {word for text in (*self.before, *self.after) for word in text.split()}
        addresses = {tile: slots[:1] if tile in outside else slots for tile, slots in addresses.items()}

        def spell(row, name, first, second, result=None):
            if result:
                return f"hivm.hir.v{name} ins(%{first}, %{second} : !ub, !ub) outs(%{result} : !ub)"
            array = first if name == "load" else second
            window = f"%{array}_{name}_{row[1:]}"
            operands = [f"{window} : !row" if word == array else f"%{word} : !ub" for word in (first, second)]
            return f"""{window} = memref.subview %{array}[{row}, 0] [1, {WIDTH}] [1, 1] : !gm to !row
                hivm.hir.{name} ins({operands[0]}) outs({operands[1]})"""

        def declare(tile):
            slots = {f"%{tile}_at{slot}": address for slot, address in enumerate(addresses[tile])}
            lines = [f"{name} = arith.constant {address} : i64" for name, address in slots.items()]
            lines.append(f"%{tile} = hivm.hir.pointer_cast({', '.join(slots)}) : !ub")
            if len(slots) > 1:
                lines.append(f"annotation.mark %{tile} {{hivm.multi_buffer = {len(slots)} : i32}} : !ub")
            return "\n".join(lines)

        before, body, after = self._spell(spell)
        single = "\n".join(declare(tile) for tile in self.tiles if len(addresses[tile]) == 1)
        multiple = "\n".join(declare(tile) for tile in self.tiles if len(addresses[tile]) > 1)
        return f"""
            !gm = memref<{TRIPS + 1}x{WIDTH}xf32, #hivm.address_space<gm>>
            !row = memref<{WIDTH}xf32, strided<[1], offset: ?>, #hivm.address_space<gm>>
            !ub = memref<{WIDTH}xf32, #hivm.address_space<ub>>
            func.func @loop(%X: !gm, %Y: !gm, %Z: !gm) attributes {{hivm.func_core_type = #hivm.func_core_type<AIV>}} {{
              %c0 = arith.constant 0 : index
              %c1 = arith.constant 1 : index
              %last = arith.constant {TRIPS} : index
              {single}
              {before}
              scf.for %row = %c0 to %last step %c1 {{
                {multiple}
                {body}
              }}
              {after}
              return
            }}"""


def inject_sync(hivm):
    """Their second pass only spells out which buffer each trip uses."""
    tool = distribution("ascendnpu-ir").locate_file("ascendnpuir/bin/bishengir-opt")
    command = [tool, "--hivm-inject-sync", "--hivm-enable-multi-buffer"]
    run = subprocess.run(command, input=hivm, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[:3000]
    return run.stdout


_FLAG = r"hivm.hir.(set|wait)_flag\[<PIPE_(\w+)>, <PIPE_(\w+)>, (?:<EVENT_ID)?(\w+)>?\]"
_CONSTANT = r"(\w+) = arith.constant (\d+) : \w+"
_SELECT = r"(\w+) = arith.select (\w+), (\w+), (\w+) : .*"
_RULES = {
    r"#map = affine_map<\(\)\[s0\] -> \(s0 mod 2\)>|module \{|func.func .*|annotation.mark .*|return": "",
    _CONSTANT: r"const int64_t \1 = \2;",
    _SELECT: r"const auto \1 = \2 ? \3 : \4;",
    r"(\w+) = affine.apply #map\(\)\[(\w+)\]": r"const int64_t \1 = \2 % 2;",
    r"(\w+) = arith.index_cast (\w+) : .*": r"const int64_t \1 = \2;",
    r"(\w+) = arith.cmpi eq, (\w+), (\w+) : .*": r"const bool \1 = \2 == \3;",
    r"scf.for (\w+) = (\w+) to (\w+) step (\w+) \{": r"for (int64_t \1 = \2; \1 < \3; \1 += \4) {",
    r"\}": "}",
    r"(\w+) = memref.subview (\w+)\[(\w+), 0\] .*": rf"const auto \1 = \2[\3 * {WIDTH}];",
    r"(\w+) = hivm.hir.pointer_cast\((\w+)\) : .*": rf"LocalTensor<float> \1(TPosition::VECCALC, \2, {WIDTH});",
    r"hivm.hir.(?:load|store) ins\((\w+) : .*\) outs\((\w+) : .*\)": rf"DataCopy(\2, \1, {WIDTH});",
    r"hivm.hir.v(add|sub|mul) ins\((\w+), (\w+) : .*\) outs\((\w+) : .*\)": (
        lambda op: f"{op[1].title()}({op[4]}, {op[2]}, {op[3]}, {WIDTH});"
    ),
    _FLAG: lambda op: f"{op[1].title()}Flag<HardEvent::{op[2]}_{op[3]}>({op[4]});",
    r"hivm.hir.pipe_barrier\[<(\w+)>\]": r"PipeBarrier<\1>();",
}


def _lines(hivm):
    return [line.strip() for line in hivm.replace("%", "v_").splitlines() if line.strip()]


def to_ascend_c(hivm):
    """One statement for each of their ops. It adds only the first and the last call that every kernel needs."""

    def translate(line):
        for pattern, replacement in _RULES.items():
            if re.fullmatch(pattern, line):
                return re.sub(f"^(?:{pattern})$", replacement, line)
        raise AssertionError(f"no rule translates: {line}")

    body = "\n".join(map(translate, _lines(hivm)[:-2]))  # the last two close the function and the module
    return f"""
        #include "kernel_operator.h"
        using namespace AscendC;
        __global__ __vector__ void theirs(__gm__ uint8_t* x, __gm__ uint8_t* y, __gm__ uint8_t* z) {{
          InitSocState();
          GlobalTensor<float> v_arg0, v_arg1, v_arg2;
          v_arg0.SetGlobalBuffer((__gm__ float*)x);
          v_arg1.SetGlobalBuffer((__gm__ float*)y);
          v_arg2.SetGlobalBuffer((__gm__ float*)z);
          {body}
          PipeBarrier<PIPE_ALL>();
        }}
        extern "C" int loop(uint8_t* x, uint8_t* y, uint8_t* z) {{
          theirs<<<1, nullptr, nullptr>>>(x, y, z);
          return 0;
        }}"""


def flag_ids(hivm):
    """How many ids it takes. Each directed pair of pipes has its own."""
    values, ids = {str(number): {number} for number in range(8)}, defaultdict(set)
    for line in _lines(hivm):
        if op := re.fullmatch(_CONSTANT, line):
            values[op[1]] = {int(op[2])}
        elif (op := re.fullmatch(_SELECT, line)) and op[3] in values:
            values[op[1]] = values[op[3]] | values[op[4]]
        elif op := re.fullmatch(_FLAG, line):
            ids[f"{op[2]}_{op[3]}"] |= values[op[4]]
    return sum(map(len, ids.values()))
