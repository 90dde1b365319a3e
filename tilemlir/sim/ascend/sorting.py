"""Sort32 and MrgSort. Both write records of 8 bytes: a score at byte 0 and a 32-bit index at byte 4."""

import numpy as np

from tilemlir.sim.ascend.calls import Array, Fault, Tensor
from tilemlir.sim.ascend.cells import decode
from tilemlir.sim.ascend.step import Step
from tilemlir.sim.checker import span, strided

_RECORD, _RUN = 8, 32


def _in_order(records: Array, scores: Tensor) -> tuple[Array, Array]:
    """For each row of records, their stable order from the greatest down with NaN first; and the row's junk, or 0."""
    values, junk = decode(records[..., : scores.itemsize], scores.dtype)
    keys = np.where(np.isnan(values), np.inf, np.clip(values.astype(np.float64), -1e39, 1e39))[..., 0]
    spoilt = np.zeros(len(records), np.uint32) if junk is None else junk.max(axis=(1, 2))
    return np.argsort(-keys, axis=1, kind="stable"), spoilt


def _write(step: Step, dst: Tensor, records: Array, order: Array, spoilt: Array) -> None:
    """One junk score leaves the whole order unknown."""
    ordered = np.take_along_axis(records, order[..., None], axis=1)
    ordered[spoilt > 0] = spoilt[spoilt > 0, None, None]
    step.write(dst, span(dst.address, ordered.size), ordered)


def sort(step: Step) -> None:
    dst = step.tensor("dst", "sort", _RUN * _RECORD)
    scores, indices = step.tensor("src0", alignment=_RUN * dst.itemsize), step.tensor("src1", alignment=_RUN * 4)
    if not (repeats := step.call["repeatTime"]):
        return
    records = np.full((repeats, _RUN, _RECORD), step.junk("the reserved bytes in a record of"), np.uint32)
    for source, start in (scores, 0), (indices, 4):
        read = span(source.address, repeats * _RUN * source.itemsize)
        step.require_apart(dst, span(dst.address, records.size), source, read)
        records[..., start : start + source.itemsize] = step.read(source, read).reshape(repeats, _RUN, -1)
    _write(step, dst, records, *_in_order(records, scores))


def _lists(step: Step) -> list[tuple[Tensor, int]]:
    """Each list that takes part, with its length."""
    call = step.call
    if call["validBit"] not in (3, 7, 15):
        raise Fault(f"validBit is {call['validBit']}, but must be 3, 7 or 15")
    lists = [
        (step.tensor(f"src{number + 1}", alignment=_RECORD), call[f"elementLengths[{number}]"])
        for number in range(call["validBit"].bit_count())
    ]
    first, length = lists[0]
    regular = [(first.address + number * length * _RECORD, length) for number in range(4)]
    is_regular = [(source.address, size) for source, size in lists] == regular and not call["ifExhaustedSuspension"]
    if call["repeatTimes"] > 1 and not is_regular:
        raise Fault(
            f"repeatTimes is {call['repeatTimes']}, which needs four lists of one length that follow each other, "
            "and no ifExhaustedSuspension"
        )
    if call["ifExhaustedSuspension"] and not all(size for _, size in lists):
        raise Fault("the manual does not say where ifExhaustedSuspension stops when a list is empty")
    return lists


def merge(step: Step) -> None:
    call, dst, lists = step.call, step.tensor("dst", "sort"), _lists(step)
    repeats, total = call["repeatTimes"], sum(length for _, length in lists)
    step.core.counts.pop(call.name, None)
    if not repeats * total:
        return
    parts = []
    for source, length in (each for each in lists if each[1]):
        read = strided(source.address, length * _RECORD, (repeats, total * _RECORD))
        step.require_apart(dst, span(dst.address, repeats * total * _RECORD), source, read)
        parts.append(step.read(source, read).reshape(repeats, length, _RECORD))
        order, spoilt = _in_order(parts[-1], source)
        if (order != np.arange(length))[spoilt == 0].any():
            raise Fault(f"{step.core.describe(source)} is not sorted from the greatest score down")
    records = np.concatenate(parts, axis=1)
    order, spoilt = _in_order(records, dst)
    if call["ifExhaustedSuspension"]:
        step.require_good(spoilt, "decides where the merge stops")
        ends = np.cumsum([length for _, length in lists])
        order = order[:, : np.isin(order[0], ends - 1).argmax() + 1]
        taken = np.bincount(np.searchsorted(ends, order[0], side="right")).tolist()
        step.core.counts[call.name] = sum(count << 16 * number for number, count in enumerate(taken))
    _write(step, dst, records, order, spoilt)
