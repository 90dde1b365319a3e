"""Estimates one launch: counts all its work, then replays its busiest core against a fair share of the memory."""

from __future__ import annotations

import re
from collections import Counter
from functools import cache

from xdsl.ir import Operation

from tilemlir.diagnostics import location_of
from tilemlir.performance.cache import Traffic, dram_traffic, least_traffic
from tilemlir.performance.census import Census, take_census
from tilemlir.performance.outline import outline
from tilemlir.performance.replay import DRAM, L2, Memory, Replay
from tilemlir.performance.report import Estimate, Occupancy, Stall, Work
from tilemlir.performance.setting import Setting
from tilemlir.performance.steps import Rules, Step
from tilemlir.performance.walk import Walker
from tilemlir.targets.figures import Figures

WAITS = "waits"
_MOSTLY_IDLE, _STALLS_SHOWN, _LEAST_STALL = 0.6, 8, 0.02
_DIRTY_SHARE_OF_L2 = 0.25


def spell_location(op: Operation) -> str:
    at = location_of(op)
    return f"{at.filename.data}:{at.line.data}" if at else "<unknown>"


def estimate(setting: Setting, blocks: int, room: Occupancy | None) -> tuple[Estimate, Replay]:
    figures, launch = setting.figures, setting.launch
    rules: Rules
    resident = room.blocks_per_core if room else 1
    if room:
        from tilemlir.performance.cuda.core import start_core
        from tilemlir.performance.cuda.rules import CudaRules
        from tilemlir.performance.cuda.spills import SpillingRules

        rules = SpillingRules(setting, room) if room.spilled_bytes else CudaRules(setting)
        cores = int(figures["cores"])
    else:
        from tilemlir.performance.ascend.core import start_core
        from tilemlir.performance.ascend.rules import AscendRules, roles_of

        rules, cores = AscendRules(setting), int(figures["cores"]) * (1 if "cube" in roles_of(launch) else 2)

    @cache
    def weigh(step: Step) -> float:
        """Roughly its cycles. Only the ratios between blocks matter."""
        return step.cycles + (step.transfer.bytes / figures["port_bytes_per_cycle"] if step.transfer else 0.0)

    walker = Walker(launch, outline(launch, rules), rules, setting.host, setting.assumptions)
    census = take_census(walker.sampled(), rules.streams, weigh, blocks, cores, resident)
    least = least_traffic(census.traffic, setting.call.size_in_bytes)
    capacity = figures["l2_mib"] * 2**20 * figures["l2_usable_share"]
    dram = dram_traffic(census.traffic, least, capacity, walker.transfers, rules.streams, blocks, cores * resident)
    used = min(cores, blocks)
    share = census.busiest_load / census.load if census.load else 1 / used
    replay = Replay(_memory(figures, share, census.traffic, dram), weigh, setting.assumptions)
    start_core(replay, figures, walker.exact(), rules.streams, census.busiest_blocks, resident)
    replay.run()
    stretch = census.busiest_load / replay.load if replay.load else 1.0
    seconds = replay.end * stretch / (figures["clock_ghz"] * 1e9)
    busy = _busy_shares(replay)
    launch_us = figures["launch_us"] + (0 if room else figures["core_start_us"] * used * len(rules.streams))
    return Estimate(
        blocks=blocks,
        work=_work(figures, census, least, dram),
        seconds=seconds + launch_us * 1e-6,
        core_seconds=seconds / (share * used),
        cores_used=used,
        cores=cores,
        busy=busy,
        stalls=_stalls(replay),
        bottleneck=_bottleneck(busy),
        assumptions=tuple(f"{spell_location(op)}: {text}" for text, op in setting.assumptions.found.items()),
    ), replay


def _memory(figures: Figures, share: float, traffic: Traffic, dram: Traffic) -> Memory:
    return Memory(
        l2_rate=share * figures["l2_gb_per_s"] / figures["clock_ghz"],
        dram_rate=share * figures["dram_gb_per_s"] * figures["dram_efficiency"] / figures["clock_ghz"],
        l2_latency=figures["l2_latency_cycles"],
        dram_latency=figures["dram_latency_cycles"],
        misses={key: dram[key] / moved for key, moved in traffic.items() if moved},
        dirty_bytes=share * figures["l2_mib"] * 2**20 * _DIRTY_SHARE_OF_L2,
    )


def _work(figures: Figures, census: Census, least: Traffic, dram: Traffic) -> Work:
    least_bytes = sum(least.values())
    bounds = {
        "memory": least_bytes / (figures["dram_gb_per_s"] * 1e9),
        "matrix units": census.matrix_cycles / (figures["cores"] * figures["clock_ghz"] * 1e9),
    }
    limit = max(bounds, key=bounds.__getitem__)
    return Work(
        matrix_flops=round(census.matrix_flops),
        other_flops=round(census.other_flops),
        requested_bytes=round(sum(census.traffic.values())),
        dram_bytes=round(sum(dram.values())),
        least_bytes=round(least_bytes),
        intensity=(census.matrix_flops + census.other_flops) / (least_bytes or 1),
        roofline_seconds=bounds[limit],
        roofline_limit=limit,
    )


def _kind_of(lane: str) -> str:
    """Lanes that do the same work count as one."""
    return re.sub(r"^block \d+: ", "", re.sub(r"(vector|warpgroup) \d+", r"\1", lane))


def _busy_shares(replay: Replay) -> dict[str, float]:
    units = {**replay.units, L2: replay.memory.l2, DRAM: replay.memory.dram}
    shares: dict[str, float] = {}
    for name, unit in units.items():
        shares[_kind_of(name)] = max(shares.get(_kind_of(name), 0.0), min(unit.busy / (replay.end or 1), 1.0))
    return dict(sorted(((name, share) for name, share in shares.items() if share), key=lambda pair: -pair[1]))


def _bottleneck(busy: dict[str, float]) -> str:
    """A copy engine is also busy while memory holds it up, so the memory takes the blame if it is as busy."""
    most = max(busy.values(), default=0.0)
    if most < _MOSTLY_IDLE:
        return WAITS
    busiest = next(iter(busy))
    memory = max((DRAM, L2), key=lambda name: busy.get(name, 0.0))
    return (
        memory
        if re.search("MTE[23]|FIX|loads|stores|cp.async", busiest) and busy.get(memory, 0.0) > 0.9 * most
        else busiest
    )


def _stalls(replay: Replay) -> tuple[Stall, ...]:
    alike = Counter(map(_kind_of, replay.lanes))
    shares: dict[tuple[str, str], float] = {}
    longest: dict[tuple[str, str], Operation] = {}
    for (lane, awaited, op), cycles in sorted(replay.stalls.items(), key=lambda pair: -pair[1]):
        if lane not in replay.lanes:
            continue
        key = _kind_of(lane), re.sub(r"\[\d+\]$|(?<=[A-Z\d]) \d+$", "", awaited)  # without the slot
        shares[key] = shares.get(key, 0.0) + cycles / (replay.end or 1) / alike[key[0]]
        longest.setdefault(key, op)
    worst = sorted((key for key in shares if shares[key] >= _LEAST_STALL), key=lambda key: -shares[key])
    return tuple(Stall(*key, spell_location(longest[key]), min(shares[key], 1.0)) for key in worst[:_STALLS_SHOWN])
