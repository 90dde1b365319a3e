"""Launches too long to write out in a FileCheck file."""

from tilemlir.diagnostics import collect_remarks
from tilemlir.dialects import make_context
from tilemlir.driver.loading import load_module
from tilemlir.driver.passes import run_passes
from tilemlir.driver.pipeline_text import parse_pipeline

TILE, ARRAY = "!tile.buf<64xf32, shared>", "memref<?xf32>"
PASSES = "split-live-ranges place infer-layout schedule pipeline plan-memory insert-sync"


def through_sync(target, lines, hint=""):
    """The remarks and the IR, after the shared passes, of a loop with this body."""
    module = load_module(f"""func.func @f(%X: {ARRAY}, %n: index) {{
        %c0 = arith.constant 0 : index
        %c64 = arith.constant 64 : index
        tile.launch (%block) in (%n) {{
          %held = tile.alloc : !tile.buf<64xf32, fragment>
          scf.for %k = %c0 to %n step %c64 {{ {chr(10).join(lines)} }} {hint}
        }} {{tile.aligned = array<i64: 0>}}
        return
    }}""")
    passes = [f"tile-set-target{{target={target}}}", *(f"tile-{name}" for name in PASSES.split())]
    with collect_remarks() as remarks:
        run_passes(make_context(), module, parse_pipeline(",".join(passes)))
    return [remark.message for remark in remarks], str(module)


def loads_then_uses(count, offset="%k"):
    loads = [f"%t{n} = tile.alloc : {TILE} tile.copy %X[{offset}] to %t{n} : {ARRAY}, {TILE}" for n in range(count)]
    return loads + [f"tile.copy %t{n} to %held : {TILE}, !tile.buf<64xf32, fragment>" for n in range(count)]


def test_a_hint_cannot_use_up_the_mbarriers():
    remarks, _ = through_sync("sm_90a", loads_then_uses(9), "{tile.stages = 16}")
    assert "this loop has 12 stages, not 16: one more needs 130 flags of mbarrier, which has 125" in remarks


def test_loads_beyond_the_last_mbarrier_do_without_tma():
    remarks, text = through_sync("sm_90a", loads_then_uses(124))
    assert "with cp.async instead of TMA, since the chip has signals for only 123 such copies" in remarks[0]
    assert text.count('"tma_load"') == 123


def test_a_long_chain_of_scalars_can_be_pipelined():
    chain = [f"%s{n + 1} = arith.addi %s{n}, %c64 : index" for n in range(1200)]
    _, text = through_sync("sm_80", ["%s0 = arith.addi %k, %k : index", *chain, *loads_then_uses(1, "%s1200")])
    assert "tile.skew = 2" in text
