"""A report as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilemlir.performance.report import Estimate, KernelReport, MemoryUse, Occupancy, Report, Tile

NO_LAUNCH = "This call launches no kernel."
_BAR = 20


def spell_seconds(seconds: float, micro: str = "u") -> str:
    if seconds < 1e-2:
        return f"{seconds * 1e6:.{3 if 0 < seconds < 1e-7 else 1}f} {micro}s"
    return f"{seconds * 1e3:.1f} ms" if seconds < 10 else f"{seconds:.1f} s"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _scaled(amount: float, unit: str) -> str:
    power = next((power for power in range(6) if amount < 999.5 * 1000**power), 6)
    return f"{amount / 1000**power:.3g} {' kMGTPE'[power].strip()}{unit}"


def _table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(w) if at in right else cell.ljust(w)
            for at, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
        yield "    " + "  ".join(cells).rstrip()


def as_text(report: Report) -> str:
    lines = [f"@{report.function}({report.arguments or ''}) for {report.target}, on the {report.device}"]
    if report.seconds is None:
        lines.append("No estimate: the time depends on the arguments. Give each, as a shape or a scalar.")
    elif not report.kernels:
        lines.append(NO_LAUNCH)
    else:
        lines.append(f"Estimated time: {spell_seconds(report.seconds)}. It comes from a model, not from a measurement.")
    for kernel in report.kernels:
        lines += ["", *_kernel(kernel, report.figures["launch_us"].value * 1e-6)]
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _kernel(kernel: KernelReport, launch_seconds: float) -> Iterator[str]:
    yield f"Kernel {kernel.name}"
    for memory in kernel.memories:
        yield from _memory(memory)
    if kernel.occupancy:
        yield from _occupancy(kernel.occupancy)
    if kernel.estimate:
        yield from _estimate(kernel.estimate, launch_seconds)


def _memory(memory: MemoryUse) -> Iterator[str]:
    if memory.bytes is None:
        yield f"  {memory.name}: tiles, with the bytes that each thread holds"
        yield from _table([(tile.name, tile.type, f"{tile.bytes:,}") for tile in memory.tiles], [2])
        return
    of = (
        f" of {memory.capacity:,} bytes ({memory.bytes / memory.capacity:.0%})" if memory.capacity else " bytes a block"
    )
    yield f"  {memory.name}: {memory.bytes:,}{of}"
    rows = [
        (tile.name, tile.type, str(tile.versions), str(tile.address), f"{tile.bytes:,}", _sharing(tile, memory.tiles))
        for tile in memory.tiles
    ]
    yield from _table([("tile", "type", "buffers", "address", "bytes", ""), *rows], [2, 3, 4])


def _sharing(tile: Tile, tiles: Sequence[Tile]) -> str:
    """Says why the tiles add up to more than the memory's use. They are in the order of their addresses."""
    earlier = (one for one in tiles[: tiles.index(tile)] if (one.address or 0) + one.bytes > (tile.address or 0))
    names = list(dict.fromkeys(one.name for one in earlier))
    return f"shares bytes with {names[0]}{' and others' * (len(names) > 1)}" if names else ""


def _occupancy(room: Occupancy) -> Iterator[str]:
    if room.registers is None:
        yield f"  Threads: {room.threads}; registers and spills are unknown without the cuda extra"
    else:
        moved = f" ({room.worker_registers} for those that compute)" * (room.worker_registers != room.registers)
        yield f"  Threads: {room.threads}, with {room.registers} registers{moved}"
        yield f"  Spills: {room.spilled_bytes} bytes" + f", and {room.reloaded_bytes} reloaded" * bool(
            room.spilled_bytes
        )
    blocks = f"{_counted(room.blocks_per_core, 'block')} an SM"
    yield f"  Occupancy: {blocks}, {room.share:.0%} of its threads; limited by {' and '.join(room.limited_by)}"


def _estimate(found: Estimate, launch_seconds: float) -> Iterator[str]:
    work = found.work
    yield f"  Work: {_scaled(work.matrix_flops, 'FLOP')} in gemms, {_scaled(work.other_flops, 'FLOP')} other"
    yield (
        f"  Traffic: {_scaled(work.requested_bytes, 'B')} with L2, {_scaled(work.dram_bytes, 'B')} with DRAM, "
        f"{_scaled(work.least_bytes, 'B')} at least"
    )
    yield (
        f"  Roofline: arithmetic intensity {work.intensity:,.1f} FLOP/B; "
        f"{spell_seconds(work.roofline_seconds)} at best, set by the {work.roofline_limit}"
    )
    reached = work.roofline_seconds / found.seconds if found.seconds else 0.0
    yield f"  Estimate: {spell_seconds(found.seconds)}, {reached:.0%} of the roofline"
    yield (
        f"  Blocks: {found.blocks:,} on {found.cores_used} of {_counted(found.cores, 'core')}, "
        f"with a mean core time of {spell_seconds(found.core_seconds)}"
    )
    yield "  Busy, on the busiest core:"
    shown = [(name, share) for name, share in found.busy.items() if share >= 0.005]
    yield from _table([(name, f"{share:.0%}", "#" * round(share * _BAR)) for name, share in shown], [1])
    if found.stalls:
        yield "  Stalled:"
        rows = [(s.lane, f"{s.share:.0%}", f"waits for {s.waits_for}", s.location) for s in found.stalls]
        yield from _table(rows, [1])
    causes = [found.bottleneck + ", since no engine is busy for long" * (found.bottleneck not in found.busy)]
    if found.cores_used < 0.75 * found.cores:
        causes.append(f"the grid leaves {_counted(found.cores - found.cores_used, 'core')} idle")
    if launch_seconds > 0.5 * found.seconds:
        causes.append(f"the launch itself takes {launch_seconds / found.seconds:.0%} of the time")
    yield f"  Bottleneck: {'; and '.join(causes)}"
    yield from (f"  Assumed at {text}" for text in found.assumptions)
