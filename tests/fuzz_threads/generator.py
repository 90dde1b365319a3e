"""Writes kernels that have no race by construction. All values are small integers, so types do not matter.

In the text, `<[call]>` is where threads meet, and a line that starts with `?` is a barrier that only the oracle needs.
"""

import itertools
import random
from dataclasses import dataclass

BLOCKS, INPUTS, KEPT = 2, 512, 4
SHORTEST = 16
"""Lines, of which 13 are the same in every program."""
BLOCK, WARP, THREAD = range(3)
"""Who is sure to reach a statement together, or to agree on a value."""


@dataclass(frozen=True)
class Program:
    threads: int
    body: str

    def source(self):
        lines = (line for line in self.body.splitlines() if not line.lstrip().startswith("?"))
        body = "\n".join(f"        {line}" for line in lines).replace("<[", "").replace("]>", "")
        return (
            "import tilemlir.language as T\n\n\n@T.prim_func\n"
            f"def kernel(X: T.Tensor(({INPUTS},), 'int32'), "
            f"Y: T.Tensor(({BLOCKS}, {self.threads}, {2 * KEPT}), 'int32'),"
            f" Z: T.Tensor((8,), 'int32')):\n    with T.Kernel({BLOCKS}, threads={self.threads}) as block:\n{body}\n"
        )


def program_from(seed):
    return _Writer(random.Random(seed)).program()


def programs(first, most_lines=None):
    """Each with its seed."""
    for seed in itertools.count(first):
        program = program_from(seed)
        if most_lines is None or program.body.count("\n") <= most_lines:
            yield seed, program


def _indented(text):
    return "".join(f"    {line}\n" for line in text.splitlines())


class _Writer:
    def __init__(self, rng):
        self.rng, self.count, self.names = rng, rng.choice([32, 64, 64, 96, 128, 16, 40]), 0
        self.values = {BLOCK: ["block", "u"], WARP: ["(t // 32)"], THREAD: ["t", "a", "b", "c"]}

    def pick(self, *choices):
        return self.rng.choice(choices)

    def number(self, low, high):
        return self.rng.randint(low, high)

    def program(self):
        count = self.count
        start = [f"own = T.alloc_local(({KEPT},), 'int32')", "t = T.get_thread_binding()"]
        self.rng.shuffle(start)
        start += [f"{name} = <[T.alloc_shared(({count},), 'int32')]>" for name in ("S", "P", "W")]
        start += ["R = <[T.alloc_fragment((1,), 'int32')]>", *(f"<[T.fill({name}, 1)]>" for name in "SPW")]
        start += [f"a, b, u = X[t + block], t, {self.number(0, 5)}", "c = 0"]
        statements = [self.statement(BLOCK, 3) for _ in range(self.number(3, 7))]
        if self.number(0, 3) == 0:
            leaving = f"if {self.condition(THREAD)}:\n    {self.keep()}    <[T.thread_return()]>\n"
            statements.insert(self.number(0, len(statements)), leaving)
        elif self.number(0, 4) == 0:
            statements.insert(self.number(0, len(statements)), "<[T.sync_grid()]>\n")
        end = f"for k in T.vectorized({KEPT}):\n    Y[block, t, {KEPT} + k] = own[k] + a * k + b + c * 3 + u\n"
        return Program(count, "\n".join(start) + "\n" + "".join(statements) + end)

    def value(self, level, depth=2):
        if depth == 0 or self.number(0, 3) == 0:
            known = self.values[self.pick(level, self.number(BLOCK, level))]
            return self.pick(*known, *known, str(self.number(0, 9)))
        one, other = self.value(level, depth - 1), self.value(level, depth - 1)
        forms = [f"({one} {self.pick(*'+*^')} {other}) % 251", f"X[({one}) % {INPUTS}]", f"min({one}, {other})"]
        forms += [f"({one} if {self.condition(level, 0)} else {other})"]
        if level == THREAD:
            forms += [f"own[({one}) % {KEPT}]", f"own[{self.number(0, KEPT - 1)}]"]
        return self.pick(*forms)

    def condition(self, level, depth=1):
        if level == THREAD and self.number(0, 3) == 0:
            return f"t {self.pick('<', '>=', '==')} {self.pick(0, 5, 32, 64)}"
        return f"({self.value(level, depth)}) % {self.number(2, 4)} {self.pick('==', '!=')} 0"

    def keep(self):
        return f"Y[block, t, {self.number(0, KEPT - 1)}] = {self.value(THREAD)}\n"

    def block(self, level, depth):
        return _indented("".join(self.statement(level, depth - 1) for _ in range(self.number(1, 3))))

    def statement(self, level, depth):
        kinds = [self.simple] * 2 + [self.branch, self.loop] * (depth > 0)
        kinds += [self.in_warp] * (level <= WARP) + [self.in_block] * 2 * (level == BLOCK)
        return self.pick(*kinds)(level, depth)

    def simple(self, level, depth):
        value, name = self.value(THREAD), self.pick(*"abc")
        return self.pick(
            f"{name} = {value}\n",
            f"{name} = ({name} + {value}) % 251\n",
            f"own[({self.value(THREAD, 1)}) % {KEPT}] = {value}\n",
            f"for k in T.vectorized({KEPT}):\n    own[k] = X[{self.value(THREAD, 0)} % 100 * {self.pick(4, 3)} + k]\n",
            f"T.atomic_add(Z[({self.value(THREAD, 1)}) % 8], {self.pick(value, '1')})\n",
            self.keep(),
        )

    def branch(self, level, depth):
        inner = self.pick(level, self.number(level, THREAD))
        text = f"if {self.condition(inner)}:\n{self.block(inner, depth)}"
        return text + (f"else:\n{self.block(inner, depth)}" if self.number(0, 1) else "")

    def loop(self, level, depth):
        inner, self.names = self.pick(level, self.number(level, THREAD)), self.names + 1
        name, trips = f"i{self.names}", self.pick("2", "3", f"({self.value(inner, 1)}) % 4")
        self.values[inner].append(name)
        leaving = f"    if {self.condition(inner)}:\n        {self.pick('break', 'continue')}\n"
        body = leaving * (self.number(0, 3) == 0) + self.block(inner, depth)
        self.values[inner].remove(name)
        return f"for {name} in T.{self.pick('serial', 'serial', 'Pipelined')}({trips}):\n{body}"

    def in_warp(self, level, depth):
        value, name, width = self.value(THREAD), self.pick(*"abc"), self.pick(32, 32, 8)
        shuffle = self.pick("shfl_xor", "shfl_up", "shfl_down", "shfl_sync")
        return self.pick(
            f"{name} = <[T.{shuffle}({value}, {self.pick(1, 3, 16, self.value(THREAD, 1))}, {width})]>\n",
            f"{name} = int(<[T.ballot_sync({self.condition(THREAD)})]> % 251)\n",
            f"{name} = int(<[T.match_any_sync(({value}) % 3)]> % 251)\n",
            f"<[T.sync_warp()]>\nW[t] = {value}\n<[T.sync_warp()]>\n{name} = W[t ^ {self.number(1, 7)}]\n",
        )

    def in_block(self, level, depth):
        count, tile, name = self.count, self.pick("S", "P"), self.pick(*"abc")
        before, after = (self.pick("", "?") + "<[T.sync_threads()]>\n" for _ in range(2))
        write = f"{tile}[{self.pick('t', f'{count - 1} - t', f'(t + 5) % {count}')}] = {self.value(THREAD)}\n"
        read = f"{name} = {tile}[{self.pick('t', '0', f'({self.value(THREAD, 1)}) % {count}')}]\n"
        return self.pick(
            before + write + after + read,
            before + write + after,
            read,
            f"<[T.{self.pick('copy', 'async_copy')}(X[({self.value(BLOCK, 1)}) % 90 * 4], {tile})]>\n" + read,
            f"<[T.reduce_max({tile}, R, dim=0)]>\nu = R[0]\n",
            f"for p in <[T.Parallel({count})]>:\n    {tile}[p] = ({tile}[p] + p + {self.value(BLOCK, 1)}) % 251\n"
            "?<[T.sync_threads()]>\n",
            f"u = ({self.value(BLOCK)}) % 251\n",
            f"u = <[T.syncthreads_count({self.condition(THREAD)})]>\n",
        )
