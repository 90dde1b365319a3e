"""Runs a program's text in CPython, with a generator for each thread. It imports nothing from tilemlir."""

from collections import defaultdict

import numpy as np

from tests.fuzz_threads.generator import BLOCKS, KEPT

_IN_WARP = ("shfl", "ballot", "match", "sync_warp")


class _Element(int):
    """A value that remembers its place, for a copy or an atomic add."""


class _Array:
    def __init__(self, data):
        self.data = data

    def __getitem__(self, at):
        found = _Element(self.data[at])
        found.data, found.at = self.data, at
        return found

    def __setitem__(self, at, value):
        self.data[at] = value


class _Thread:
    """Stands for `T`. What is not defined here is a meeting, which the thread yields."""

    serial = Pipelined = vectorized = range

    def __init__(self, number):
        self.get_thread_binding = lambda: number

    def alloc_local(self, shape, dtype):
        return [0] * shape[0]

    def atomic_add(self, element, value):
        element.data[element.at] += value

    def __getattr__(self, name):
        return lambda *arguments, **_: (name, arguments)


def _in_warp(name, lane, arguments, lanes):
    if name == "ballot_sync":
        return sum(1 << other for other, (holds,) in lanes.items() if holds)
    if name == "match_any_sync":
        return sum(1 << other for other, theirs in lanes.items() if theirs == arguments)
    if name == "sync_warp":
        return None
    value, step, width = arguments
    first, step = lane // width * width, step % 32
    source = {"shfl_xor": lane ^ step, "shfl_up": lane - step, "shfl_down": lane + step}.get(name, first + step % width)
    is_reached = source < first + width and (source >= first or name == "shfl_xor")
    return lanes[source][0] if is_reached and source in lanes else value


def _in_block(name, calls):
    first, *rest = calls[0] or [None]
    if name.startswith("alloc"):
        return _Array(np.zeros(first, np.int32))
    if name == "fill":
        first.data[:] = rest[0]
    elif name.endswith("copy"):
        rest[0].data[:] = first.data[first.at :][: len(rest[0].data)]
    elif name == "reduce_max":
        rest[0].data[0] = first.data.max()
    if name == "Parallel":  # the first thread to go on uses it up
        return iter(range(first))
    return sum(holds for (holds,) in calls) if name == "syncthreads_count" else None


def _run_block(threads):
    waiting = {}

    def resume(number, answer):
        waiting[number] = _sent(threads[number], answer)
        if waiting[number][0] == "thread_return":
            del waiting[number]

    for number in range(len(threads)):
        resume(number, None)
    while waiting:
        warps = defaultdict(dict)
        for number, (name, arguments) in waiting.items():
            if name.startswith(_IN_WARP):
                warps[number // 32, name][number % 32] = arguments
        for (warp, name), lanes in warps.items():
            for lane, arguments in lanes.items():
                resume(warp * 32 + lane, _in_warp(name, lane, arguments, lanes))
        if not warps:
            (name,) = {name for name, _ in waiting.values()}
            answer = _in_block(name, [arguments for _, arguments in waiting.values()])
            for number in list(waiting):
                resume(number, answer)


def _sent(thread, answer):
    try:
        return thread.send(answer)
    except StopIteration:
        return "thread_return", ()


def expected_results(program, x):
    body = "".join(f"    {line.replace('?', '')}\n" for line in program.body.splitlines())
    scope = {}
    exec(f"def thread(T, block, X, Y, Z):\n{body}".replace("<[", "(yield ").replace("]>", ")"), scope)
    y, z = np.zeros((BLOCKS, program.threads, 2 * KEPT), np.int32), np.zeros(8, np.int32)
    for block in range(BLOCKS):
        arrays = [_Array(each) for each in (x, y, z)]
        _run_block([scope["thread"](_Thread(number), block, *arrays) for number in range(program.threads)])
    return y, z
