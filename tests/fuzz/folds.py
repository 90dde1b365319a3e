"""Writes a `tile.scan` or a `tile.multi_reduce`."""

from tests.fuzz.elementwise import working_type
from tests.fuzz.memory import commas
from tests.fuzz.writer import Value, is_float
from tests.support.typed_programs import scalar


def scan(memory):
    w, source = memory.w, memory.any_readable()
    axis = w.between(0, len(source.shape) - 1)
    element = w.pick([source.element, "f32" if is_float(source.element) else "i32"])
    dest = source if w.chance(0.3) else memory.writable(source.shape, element)
    w.note("scan along the last axis" if axis == len(source.shape) - 1 else "scan along another axis")
    w.note("scan within a tile", dest.root is source.root)
    kind, reverse = w.pick(["add", "add", "max", "min"]), ", reverse" * w.chance(0.4)
    w.line(f"tile.scan {kind} {source}, {dest} {{axis = {axis}{reverse}}} : {source.type}, {dest.type}")
    memory.wrote(dest)


def multi_reduce(memory):
    """Of two tiles: the greatest pair of elements, where the second decides a tie."""
    w, sources = memory.w, [memory.any_readable()]
    shape = sources[0].shape
    sources.append(memory.readable(shape, memory.any_element()))
    axis, dests = w.between(0, len(shape) - 1), []
    for source in sources:
        dests.append(memory.writable(shape[:axis] + shape[axis + 1 :] or (1,), source.element, None, dests))
    one, other = ([Value(w.name("e"), scalar(source.element)) for source in sources] for _ in range(2))
    with w.region("combiner") as body:
        greater, equal = ([_compare(w, test, *pair) for pair in zip(one, other, strict=True)] for test in ("gt", "eq"))
        wins = w.binary("ori", greater[0], w.binary("andi", equal[0], greater[1]))
        if conditions := w.visible("i1"):  # from outside: it turns the order round
            wins = w.binary("xori", wins, w.recent(conditions))
        results = [
            w.compute(f"arith.select {wins}, {a}, {b} : {a.type}", a.type) for a, b in zip(one, other, strict=True)
        ]
        w.line(f"gpu.yield {commas(results)} : {commas(value.type for value in results)}")
    types = commas(tile.type for tile in (*sources, *dests))
    arguments = commas(f"{value}: {value.type}" for value in (*one, *other))
    w.enclose(
        f"tile.multi_reduce {commas(sources)} to {commas(dests)} {{axis = {axis}}} : {types} ({arguments}) {{", body
    )
    w.note("reduction by a combiner")
    for dest in dests:
        memory.wrote(dest)


def _compare(w, test, left, right):
    element = working_type(w, left.type)
    left, right = w.convert(left, element), w.convert(right, element)
    op = f"cmpf o{test}" if is_float(element) else f"cmpi {'s' * (test != 'eq')}{test}"
    return w.compute(f"arith.{op}, {left}, {right} : {element}", "i1", "p")
