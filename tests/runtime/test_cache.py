"""The disk cache."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tilemlir
from examples.kernels.cases import KERNELS
from tests.runtime.programs import TWO_STEPS, two_steps_answer, two_steps_arguments
from tests.support.end_to_end import kernel_path
from tilemlir.driver import cache, compiling, nvrtc


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILEMLIR_DISABLE_CACHE")
    return tmp_path / "kernels"


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one whenever the passes run."""
    runs, pipeline = [], compiling.standard_pipeline
    monkeypatch.setattr(compiling, "standard_pipeline", lambda target: runs.append(target) or pipeline(target))
    return runs


def entries(folder):
    return sorted(path for path in folder.iterdir() if path.name != "trimmed")


ROOT = Path(tilemlir.__file__).parents[1]
SMALL = "func.func @small(%n: index) {\n  return\n}"


@pytest.mark.parametrize("target", ["sm_90a", "dav-2201"])
def test_a_kernel_from_the_cache_runs_and_reports_like_a_fresh_one(folder, compilations, target):
    fresh, kept = (tilemlir.compile(TWO_STEPS, target) for _ in range(2))
    assert len(compilations) == 1
    assert (kept.source, kept.remarks, kept.ir) == (fresh.source, fresh.remarks, fresh.ir)
    args = two_steps_arguments()
    kept.simulate(*args)
    np.testing.assert_array_equal(args[2], two_steps_answer(*args))
    with pytest.raises(ValueError, match=":23:3: assertion on %Y, %most failed: too many rows"):
        kept.simulate(*two_steps_arguments(most=19))


@pytest.mark.parametrize("target", ["sm_100a", "dav-3510"])
def test_the_launches_are_the_same(folder, target):
    fresh, kept = (tilemlir.compile(kernel_path("linear_silu"), target)._plan for _ in range(2))
    for case in KERNELS["linear_silu"]():
        checked = fresh.signature.check(case.args)
        assert kept.launches(checked, 3) == fresh.launches(checked, 3) != ()


def test_remarks_are_kept(folder):
    text = kernel_path("add").read_text().replace("tile.stages = 2", "tile.stages = 100")
    fresh, kept = (tilemlir.compile(text, "sm_80").remarks for _ in range(2))
    assert fresh and kept == fresh


def test_the_key_has_the_program_its_lines_the_target_and_the_version(folder, compilations, monkeypatch):
    for program, target in [
        (SMALL, "sm_80"),
        (SMALL, "sm_86"),
        ("\n" + SMALL, "sm_80"),
        (SMALL.replace("index", "i32"), "sm_80"),
    ] * 2:
        tilemlir.compile(program, target)
    assert len(compilations) == 4
    monkeypatch.setattr(cache, "own_version", lambda: "the next release")
    tilemlir.compile(SMALL, "sm_80")
    assert len(compilations) == 5


def test_the_key_has_the_entry_and_the_name_of_the_file(folder, tmp_path):
    for name in ("one.mlir", "other.mlir"):
        (tmp_path / name).write_text(SMALL + "\n" + SMALL.replace("small", "tiny"))
    for name, entry in list(itertools.product(("one.mlir", "other.mlir"), ("small", "tiny"))) * 2:
        kernel = tilemlir.compile(tmp_path / name, "sm_80", entry=entry)
        assert f"int {entry}(" in kernel.source and f"@{entry} " in repr(kernel) and name in kernel.ir


def test_a_kernel_from_the_cache_outlives_its_file_and_takes_another_out_idx(folder, tmp_path):
    path = tmp_path / "add.mlir"
    path.write_text(kernel_path("add").read_text())
    tilemlir.compile(path, "dav-2201")
    kept = tilemlir.compile(path, "dav-2201", out_idx=-1)
    path.unlink()
    x = np.ones((1024, 1024), np.float32)
    assert (kept.simulate(x, x) == 2).all()


def test_a_hit_imports_neither_xdsl_nor_numpy(folder):
    path = kernel_path("softmax")
    kernel = tilemlir.compile(path, "sm_80")
    script = (
        f"import pathlib, sys, tilemlir; kernel = tilemlir.compile(pathlib.Path({str(path)!r}), 'sm_80');"
        "print(len(kernel.source), len(kernel.cubin), kernel.remarks, {'xdsl', 'numpy'} & set(sys.modules))"
    )
    expected = f"{len(kernel.source)} {len(kernel.cubin)} {kernel.remarks} set()\n"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == expected


def test_what_nvrtc_makes_is_kept(folder, monkeypatch):
    source = 'extern "C" __global__ void k() {}'
    fresh = nvrtc.Compiled(source, "sm_80", None)
    products = fresh.ptx, fresh.cubin, fresh.log
    monkeypatch.setattr(nvrtc.Compiled, "_run", None)
    kept = nvrtc.Compiled(source, "sm_80", None)
    assert (kept.ptx, kept.cubin, kept.log) == products
    with pytest.raises(TypeError, match="not callable"):
        _ = nvrtc.Compiled(source, "sm_86", None).ptx


@pytest.mark.parametrize(
    "spoil", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"small", b"smell")]
)
def test_a_damaged_entry_is_made_again(folder, compilations, spoil):
    source = tilemlir.compile(SMALL, "sm_80").source
    for entry in entries(folder):
        entry.write_bytes(spoil(entry.read_bytes()))
    assert [tilemlir.compile(SMALL, "sm_80").source for _ in range(2)] == [source, source]
    assert len(compilations) == 2


def test_readers_never_see_part_of_an_entry(folder):
    """Two processes keep replacing one entry, each with a megabyte of its own byte, and are then killed."""
    writer = (
        "import sys; from tilemlir.driver.cache import Entry\nwhile 1: Entry('k').write(sys.argv[1].encode() * 2**20)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", writer, byte], cwd=ROOT) for byte in "ab"]
    seen, deadline = set(), time.monotonic() + 60
    try:
        while len(seen) < 2 and time.monotonic() < deadline:
            found = cache.Entry("k").read()
            assert found is not None or not seen, "an entry that was there has become a miss"
            seen |= {found} - {None}
    finally:
        for process in writers:
            process.kill()
            process.wait()
    assert seen == {b"a" * 2**20, b"b" * 2**20}
    assert cache.Entry("k").read() in seen


def test_old_entries_and_abandoned_parts_go_and_nothing_else(folder, monkeypatch):
    for key in "abc":
        cache.Entry(key).write(bytes(1000))
    part, other = folder / f"{'0' * 64}.x1.part", folder / "notes.txt"
    for path in (part, other):
        path.write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    cache.Entry("b").read()
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    cache.Entry("d").write(bytes(1000))
    assert [key for key in "abcd" if cache.Entry(key).read()] == ["b", "d"]
    assert (part.exists(), other.exists()) == (False, True)


def test_a_cache_that_cannot_be_written_is_only_a_warning(folder):
    folder.write_text("a file is in the way")
    with pytest.warns(UserWarning, match="cannot write to its cache in .*kernels"):
        assert "small" in tilemlir.compile(SMALL, "sm_80").source


def test_where_it_is(folder, monkeypatch):
    assert cache.directory() == folder
    monkeypatch.delenv("TILEMLIR_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert cache.directory() == folder / "tilemlir" / "kernels"
    monkeypatch.setenv("TILEMLIR_DISABLE_CACHE", "1")
    tilemlir.compile(SMALL, "sm_80")
    assert not folder.exists()
