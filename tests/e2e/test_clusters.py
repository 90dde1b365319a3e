"""Blocks that share loads by multicast, and blocks that reach each other's tiles, in the emulator."""

import re

import numpy as np
import pytest

import tilemlir
from tests.support.cluster_programs import (
    CLUSTER_CALLS,
    CLUSTER_TARGETS,
    PASS_ROUND,
    SHARE_BY_HAND,
    SPLIT_K,
    check_exactly,
    product,
    round_arguments,
)
from tests.support.end_to_end import compiled, kernel_path, simulate
from tilemlir.runtime.simulation import simulate_cuda

GEMM = kernel_path("gemm_relu")
MULTICAST = GEMM.read_text().replace("  }\n  return", "  } {two_cta = false}\n  return")


@pytest.mark.parametrize(("program", "arguments", "target"), CLUSTER_CALLS)
def test_call(program, arguments, target):
    check_exactly(program, arguments, target, simulate)


@pytest.mark.parametrize("target", CLUSTER_TARGETS)
def test_pairs_and_lone_blocks_follow_each_other_on_several_clusters(target):
    check_exactly(
        MULTICAST, lambda: product(264, 520, 72), target, lambda kernel, args: kernel.simulate(*args, cores=5)
    )


def test_the_split_product_is_the_product():
    a, b, c = product(136, 64, 584)
    tilemlir.interpret(SPLIT_K, a, b, c)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))


def test_multicast_saves_a_third_of_the_loads():
    """Each k-step of each pair saves the same share, so this holds for any even number of rows of tiles."""
    alone = tilemlir.compile(GEMM.read_text().replace("  }\n  return", "  } {cluster = 1}\n  return"), "sm_90a")
    read = [
        simulate_cuda(kernel.source, "sm_90a", kernel._plan, product(512, 256, 128), 2)[0].bytes_read
        for kernel in (compiled(GEMM, "sm_90a"), alone)
    ]
    assert read == [8 * 32768, 8 * 49152]


def mutated(program, target, pattern, replacement=";", count=0):
    kernel = compiled(program, target)
    source, changed = re.subn(pattern, replacement, kernel.source, count=count, flags=re.MULTILINE)
    assert changed
    return kernel.with_source(source)


@pytest.mark.parametrize("target", CLUSTER_TARGETS)
def test_a_slot_that_is_freed_only_for_its_own_block_is_reported(target):
    with pytest.raises(tilemlir.SimulationError, match=r"(?s)tiles? %\w+.*:\d+"):
        mutated(MULTICAST, target, r", receiver\);", ", rank);").simulate(*product(256, 256, 328), cores=2)


def test_a_block_that_exits_before_its_partner_has_signalled_is_reported():
    last_waits = r"^ {8}tl::mbarrier_wait\(a_free.*"
    with pytest.raises(tilemlir.SimulationError, match="exit"):
        mutated(GEMM, "sm_90a", last_waits).simulate(*product(256, 256, 328), cores=2)


@pytest.mark.parametrize("target", CLUSTER_TARGETS)
@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [(r"tl::peer_(publish|wait)\(cluster.*", ";"), (r"tl::peer_wait\(cluster.*", ";"), (r"tl::cluster_sync\(\);", ";")],
    ids=["barriers", "waits", "start"],
)
def test_a_missing_cluster_barrier_is_reported(target, pattern, replacement):
    with pytest.raises(tilemlir.SimulationError, match=r"split_k_cluster\.mlir:\d+"):
        mutated(SPLIT_K, target, pattern, replacement).simulate(*product(40, 24, 264), cores=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%next : !t, !t\n      tile.cluster_barrier", "%next : !t, !t", r"%inbox\[0, 0\], which rank \(0\) writes"),
        (
            "      }\n      tile.cluster_barrier",
            "      }",
            r"rank \(\d\) (reads|writes) rank \d's %inbox\[0, 0\], which rank \(\d\) \w+; between two cluster barriers",
        ),
        ("on %next to %held", "on %after to %held", "ranks from 0 to 2, not 3"),
        (
            "    %lower =",
            "    %first = arith.cmpi eq, %rank, %c0 : index\n    scf.if %first { tile.cluster_barrier }\n    %lower =",
            "rank 0 waits here for ever, since that of rank 1 has ended",
        ),
    ],
)
def test_the_interpreter_refuses_blocks_that_are_out_of_step(old, new, message):
    assert old in PASS_ROUND
    with pytest.raises(tilemlir.SimulationError, match=rf"(?s):\d+:\d+: error: .*{message}"):
        tilemlir.interpret(PASS_ROUND.replace(old, new), *round_arguments(3, 2))


def test_a_grid_of_part_of_a_cluster_is_refused_before_anything_is_written():
    args = round_arguments(4, 1)
    for run in (lambda *args: tilemlir.interpret(PASS_ROUND, *args), compiled(PASS_ROUND, "sm_90a").simulate):
        with pytest.raises(ValueError, match="size 0 of the grid must be a multiple of 3"):
            run(*args)
    assert (args[1] == -77).all()


@pytest.mark.parametrize("target", ["sm_80", "dav-2201"])
def test_without_cluster_dims_a_block_is_its_own_cluster(target):
    alone = PASS_ROUND.replace(" {cluster_dims = array<i64: 3>}", "").replace("%after, %c3", "%after, %c1")
    check_exactly(alone, lambda: round_arguments(2, 2), target, simulate)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%inbox on %next", "%inbox on %c3", "give ranks from 0 to 2, not 3"),
        (
            "      tile.copy %own to %inbox on",
            "      %box = tile.alloc : !t\n      tile.copy %own to %box on",
            "every loop",
        ),
        ("    tile.cluster_barrier\n    %lower", "    tile.cluster_barrier(%own)\n    %lower", "only the compiler"),
    ],
)
def test_what_can_be_seen_in_the_text_is_refused_there(old, new, message):
    with pytest.raises(tilemlir.CompileError, match=rf":\d+:\d+: error: .*{message}"):
        tilemlir.compile(PASS_ROUND.replace(old, new), "sm_90a")


def test_no_more_blocks_of_a_cluster_fit_an_sm_than_its_tensor_memory_serves():
    source = compiled(SHARE_BY_HAND, "sm_100a").source
    columns = int(re.search(r"tl::tmem_allocate\(\w+, (\d+)", source)[1])
    shared = int(re.search(r"tl::launch\(share_by_hand_fast, \w+, \d+, (\d+)", source)[1])
    text = GEMM.read_text().replace("x256", "x192").replace("x64", "x16").replace("<64", "<16")
    small = tilemlir.compile(
        text.replace("(128, 256)", "(128, 192)").replace("}\n  return", "} {cluster = 2, two_cta = false}\n  return"),
        "sm_100a",
    )
    assert 228 * 1024 // (shared + 1024) <= 512 // columns
    assert int(re.search(r"tl::launch\(gemm_relu_fast, \w+, \d+, (\d+)", small.source)[1]) + 1024 > 228 * 1024 // 2


def test_a_slot_that_is_also_stored_is_freed_only_once_the_store_has_read_it():
    stores = "%b, %acc : !a, !b, !acc\n      tile.copy %b to %D[%m, %n] : !b, !mat"
    text = GEMM.read_text().replace("%C: !mat", "%C: !mat, %D: !mat").replace("%b, %acc : !a, !b, !acc", stores)
    check_exactly(text, lambda: [*product(256, 256, 328), np.zeros((256, 256), np.float16)], "sm_90a", simulate)
