"""CUTLASS's persistent, warp-specialised GEMM must give NumPy's answer in the emulator with no report."""

import re
import subprocess
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest

from tilemlir.sim import ptx
from tilemlir.sim.errors import SimulationError

SWIZZLES = (0, 32, 64, 128)
CLUSTERS = [(1, 1), (2, 1), (2, 2)]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """A function that gives the folder of the GEMM for a shape of cluster."""
    headers = distribution("nvidia-cutlass").locate_file("cutlass_library/source/include")
    source = Path(__file__).with_name("cutlass_gemm.cu")
    flags = ["-std=c++17", "--expt-relaxed-constexpr", "-DNDEBUG", "-gencode=arch=compute_90a,code=compute_90a"]

    @cache
    def folder_for(rows, columns):
        folder, shape = tmp_path_factory.mktemp("cutlass"), [f"-DCLUSTER_M={rows}", f"-DCLUSTER_N={columns}"]
        subprocess.run(["nvcc", *flags, *shape, "--keep", f"-I{headers}", source, "-o", "gemm"], cwd=folder, check=True)
        return folder

    return folder_for


def with_tensor_maps(structure, arrays):
    """The kernel's one parameter, with a TensorMap wherever the program's stand-in for the driver left its marker."""
    pieces = re.split(rb"(MAP!.{124})", structure, flags=re.S)
    for index in range(1, len(pieces), 2):
        words = np.frombuffer(pieces[index], np.uint32).tolist()
        operand, rank, swizzle = words[4:7]
        sizes, strides, box = (words[start : start + rank] for start in (8, 16, 24))
        pieces[index] = ptx.TensorMap(arrays[operand - 1], "f16", sizes, strides[1:], box, SWIZZLES[swizzle])
    return pieces


def gemm(build, cluster, m, n, k, edit=lambda text: text):
    random, folder = np.random.default_rng(0), build(*cluster)
    a, b, c, d = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((m, k), (k, n), (m, n), (m, n)))
    *sizes, structure = subprocess.check_output([folder / "gemm", *map(str, (m, n, k))], text=True).split()
    *grid, threads, shared_bytes = map(int, sizes)
    text = (folder / "cutlass_gemm.ptx").read_text()
    assert "setmaxnreg" in text
    stats = ptx.launch(
        edit(text),
        re.search(r"\.entry (\w*device_kernel\w*)", text)[1],
        grid=tuple(grid),
        block=(threads, 1, 1),
        cluster=(*cluster, 1),
        shared_bytes=shared_bytes,
        params=with_tensor_maps(bytes.fromhex(structure), (a, b, c, d)),
    )
    np.testing.assert_array_equal(d, a.astype(np.float32) @ b.astype(np.float32) + 2 * c)
    return stats


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize(("m", "n", "k"), [(128, 128, 64), (300, 264, 328), (640, 520, 200)])
def test_gemm(build, cluster, m, n, k):
    modes = gemm(build, cluster, m, n, k).modes
    assert {"wgmma A K-major swizzle 128", "wgmma B MN-major swizzle 128", "ldmatrix", "stmatrix"} <= modes


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_cluster_reads_a_shared_operand_once(build, cluster):
    square = 256 * 256 * 2
    reads_of_a, reads_of_b, reads_of_c = 2 // cluster[1], 2 // cluster[0], 1
    assert gemm(build, cluster, 256, 256, 256).bulk_bytes_read == (reads_of_a + reads_of_b + reads_of_c) * square


def replacing(pattern, new=""):
    def edit(text):
        changed, count = re.subn(pattern, new, text)
        assert count
        return changed

    return edit


def releasing_at_home(text):
    """Each block gets as many releases as before, but all from its own consumers."""
    own = r"mov.u32 \1, %cluster_ctarank; mapa.shared::cluster.u32 \1, \2, \1;"
    return replacing(r"mapa.shared::cluster.u32\s+(\w+), (%\w+), %\w+;", own)(text)


def releasing_no_peer(text):
    guarded = (
        r"{ .reg .pred own; .reg .b32 rank; mov.u32 rank, %cluster_ctarank; setp.eq.u32 own, rank, \2; \1 @own \3 }"
    )
    return replacing(r"(mapa.shared::cluster.u32\s+\w+, %\w+, (%\w+);)\s+(mbarrier.arrive[^;]*;)", guarded)(text)


def without_the_tail(text):
    """The producer's last waits, which keep its block alive for the releases of its peers, are the three in a row."""
    waits = list(re.finditer(r"mbarrier.try_wait[^;]*;", text))
    first = next(at for at in range(len(waits)) if text.count("\n", waits[at].start(), waits[at + 2].start()) < 40)
    for wait in reversed(waits[first : first + 3]):
        text = f"{text[: wait.start()]}setp.eq.u32 P1, 0, 0;{text[wait.end() :]}"
    return text


@pytest.mark.parametrize("cluster", CLUSTERS[1:])
@pytest.mark.parametrize(
    ("edit", "report"),
    [
        (
            replacing(r"barrier.cluster.arrive[^;]*;((?s:.*?))barrier.cluster.wait[^;]*;", r"\1bar.sync 0;"),
            "to have started",
        ),
        (replacing(r"barrier.cluster.arrive[^;]*;"), "deadlock in the cluster"),
        (replacing(r"fence.mbarrier_init[^;]*;"), "not ordered after the initialisation"),
        (releasing_no_peer, "deadlock in the cluster"),
        (releasing_at_home, "WA[RW] race on shared memory of block|phase overrun"),
        (without_the_tail, "can exit while"),
    ],
    ids=["block barrier", "no arrival", "no init fence", "no remote release", "local releases", "no tail"],
)
def test_a_broken_cluster_is_reported(build, cluster, edit, report):
    with pytest.raises(SimulationError, match=report):
        gemm(build, cluster, 256, 256, 328, edit)
