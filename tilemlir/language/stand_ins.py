"""The launches that fill a 4-bit tensor's stand-in, and that pack what the kernel wrote there. See `packing`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tilemlir.diagnostics import remark
from tilemlir.language.branches import choose
from tilemlir.language.buffers import coordinates
from tilemlir.language.expressions import binary, expression
from tilemlir.language.loops import Kernel, points
from tilemlir.language.packing import UNCHANGED, StandIn
from tilemlir.language.statements import Launch
from tilemlir.language.tracing import Trace, walk

_COLUMNS = 512


def _each(shape: tuple[Any, ...], body: Callable[[list[Any]], Any]) -> None:
    with Kernel(binary("ceildiv", shape[-1], _COLUMNS), math.prod(shape[:-1])) as (part, row):
        rows = coordinates(row, shape[:-1]) if shape[:-1] else []
        points([_COLUMNS], lambda point: body([*rows, part * _COLUMNS + point[0]]))


def _surround(trace: Trace, held: StandIn) -> None:
    packed, scratch, body = held.tensor.base, held.base, trace.root.body
    scratch.name = f"{packed.name or 'result'}_unpacked"

    def unpack(at: list[Any]) -> None:
        scratch.store(at, packed.load([*at[:-1], at[-1] // 2]) >> at[-1] % 2 * 4 & 15 | UNCHANGED)

    def pack(at: list[Any]) -> None:
        low, high = (scratch.load([*at[:-1], expression(at[-1] * 2 + half)]) for half in (0, 1))
        choose(low & high & UNCHANGED == 0, lambda: packed.store(at, low & 15 | (high & 15) << 4))

    first = next(at for at, node in enumerate(body) if any(isinstance(each, Launch) for each in walk([node])))
    rest = body[first:]
    del body[first:]
    _each(scratch.shape, unpack)
    body += rest
    _each(packed.shape, pack)
    remark(
        trace.unpacked[held.tensor.origin],
        f"this may write half of a byte, so {packed.name} is unpacked before the kernel and packed after it; "
        "to avoid that, store whole pairs: loop along the last dimension, from an even index to an even end",
    )


def surround_launches(trace: Trace) -> None:
    for held in trace.stand_ins:
        _surround(trace, held)
