"""Building, the host function, and programs that go wrong outside the model."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.sim.ascend.harness import PRELUDE
from tilemlir.sim import ascend
from tilemlir.sim.ascend import process, scheduler
from tilemlir.sim.ascend.build import _cached
from tilemlir.sim.errors import SimulationError

SOURCE = (
    PRELUDE
    + """
// Not a launch: shift<<<1, 0, 0>>>(x).
template <typename T, int N> __global__ __vector__ void shift(__gm__ T* to, __gm__ T* from, T amount) {
    InitSocState();
    DataCopy(ub<T>(0), gm<T>((GM_ADDR)from), N); DRAIN;
    Adds(ub<T>(0), ub<T>(0), amount, N); DRAIN;
    DataCopy(gm<T>((GM_ADDR)to), ub<T>(0), N); DRAIN;
}
__global__ __vector__ void wrong(__gm__ int* x, int how) {
    InitSocState();
    if (how == 0) *x = 1;
    if (how == 1) gm<int>((GM_ADDR)x).SetValue(0, 7 / (how - 1));
    for (volatile int spin = 0; how == 2; spin = 0) {}
    while (how == 3) DRAIN;
}
extern "C" int64_t run(half* x, uint16_t bits, float* missing, int32_t how) {
    half* scratch;
    int64_t vectors;
    aclrtGetDeviceInfo(0, ACL_DEV_ATTR_VECTOR_CORE_NUM, &vectors);
    aclrtMalloc(reinterpret_cast<void**>(&scratch), 32, ACL_MEM_MALLOC_HUGE_FIRST);
    half amount = *reinterpret_cast<half*>(&bits);
    if (how >= 0 && how < 4) wrong<<<1, 0, nullptr>>>(reinterpret_cast<int*>(x), how);
    if (how == 4) wrong<<<0, 0, nullptr>>>(nullptr, -1);
    if (how == 5) aclrtFree(scratch);
    if (how == 6) GetBlockIdx();
    if (how == 7) aclrtMemset(x, 1000, 0, 1000);
    if (how != 8) shift<half, 16><<<
        1, nullptr, nullptr>>>(scratch, x, amount);
    shift<half, 16><<<1, 0, nullptr>>>(x + 16, scratch, amount);
    uint16_t first;
    aclrtMemcpy(&first, 2, x + 16, 2, ACL_MEMCPY_DEVICE_TO_HOST);
    aclrtMemcpy(x, 2, &first, 2, ACL_MEMCPY_HOST_TO_DEVICE);
    uint32_t limit;
    aclrtGetStreamResLimit(nullptr, ACL_RT_DEV_RES_VECTOR_CORE, &limit);
    return missing || limit != vectors || aclrtGetLastError(ACL_RT_THREAD_LEVEL) ? -1 : vectors << 32;
}
"""
)


def run(how=-1, x=None, **options):
    x = np.zeros(32, np.float16) if x is None else x
    args = [x, np.float16(1.5).view(np.uint16), None, np.int32(how)]
    return ascend.call(SOURCE, "run", args, names=["x"], **{"returns": np.int64} | options)


def test_two_launches_share_an_allocation():
    x = np.zeros(32, np.float16)
    result = run(x=x, cores=5)
    assert x.tolist() == [3] + [0] * 15 + [3] * 16
    assert result.value == 10 << 32
    assert [launch.kernel for launch in result.launches] == ["shift", "shift"]
    assert result.launches[1].arguments[::2] == (ascend.Pointer("x", 32), 1.5)


MISHAPS = [
    "wrong: the program crashed on a bad address.*after InitSocState at line",
    "division by zero",
    "the program does not end",
    "the kernel does not end",
    "blocks is 0",
    "a freed one",
    "belongs in a kernel",
    "1000 bytes from byte 0 do not lie within x",
    "junk reaches x.*unwritten memory in the allocation of line",
]


@pytest.mark.parametrize(("how", "report"), list(enumerate(MISHAPS)))
def test_a_program_that_goes_wrong_gets_a_report(how, report, monkeypatch):
    monkeypatch.setattr(process, "PATIENCE", 1)
    monkeypatch.setattr(scheduler, "MOST_MESSAGES", 1000)
    with pytest.raises(SimulationError, match=f"(?s){report}"):
        run(how)


def test_arguments_must_match_the_function():
    with pytest.raises(SimulationError, match="takes 4 arguments, but was given 0"):
        ascend.call(SOURCE, "run", [])
    with pytest.raises(SimulationError, match="takes int32 for argument 3, but was given int64"):
        ascend.call(SOURCE, "run", [None, np.uint16(0), None, np.int64(0)])
    with pytest.raises(SimulationError, match="returns int64, not int32"):
        run(returns=np.int32)
    with pytest.raises(SimulationError, match="no function named 'main'"):
        ascend.call(SOURCE, "main", [])
    with pytest.raises(SimulationError, match="no chip 'dav-1001'"):
        run(arch="dav-1001")


@pytest.mark.parametrize(
    "statement",
    [
        "half h = 1; h = h + h;",
        "bfloat16_t h = static_cast<bfloat16_t>(1.5f);",
        "DataCopyParams params{n, 1, 0, 0};",
        "Adds(ub<half>(0), ub<half>(0), 1.0f, n);",
        "CreateVecIndex(ub<float>(0), 0.0f, n);",
        "TPipe pipe;",
    ],
)
def test_what_the_vendor_would_refuse_does_not_compile(statement):
    line = PRELUDE.count("\n") + 1
    with pytest.raises(SimulationError, match=rf"(?s)does not compile.*source.cpp:{line}:"):
        ascend.call(f'{PRELUDE}extern "C" void run(int n) {{ {statement} }}', "run", [np.int32(1)])


def test_a_missing_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SimulationError, match="CXX names no-such-compiler"):
        run()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SimulationError, match=r"install g\+\+ or clang\+\+"):
        run()


def double(number):
    return ascend.call('extern "C" int twice(int n) { return 2 * n; }', "twice", [np.int32(number)]).value


def test_builds_may_race_and_are_then_reused(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("TILEMLIR_CACHE_DIR", raising=False)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(double, [1, 2])) == [2, 4]
    built = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*/*")}
    assert double(3) == 6
    assert len(built) == 4
    assert built == {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*/*")}
    for path in built:  # the program, the object that it is linked from, and their checksums
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] if path.suffix != ".sha256" else b"")
    assert double(4) == 8


def test_entries_share_a_build(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    source = 'extern "C" int two() { return 2; }\nextern "C" int one() { return 1; }'
    assert [ascend.call(source, name, [], entries=["two", "one"]).value for name in ("one", "two")] == [1, 2]
    assert len([path for path in tmp_path.glob("*/*") if not path.suffix]) == 1


DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "empty": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(b"?" * path.stat().st_size),
    "missing": lambda path: path.unlink(),
    "a folder": lambda path: (path.unlink(), (path / "inner").mkdir(parents=True)),
    "a broken link": lambda path: (path.unlink(), path.symlink_to("nowhere")),
    "no permissions": lambda path: path.chmod(0),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["", ".sha256"])
def test_a_damaged_entry_is_built_again(monkeypatch, tmp_path, damage, suffix):
    monkeypatch.setenv("TILEMLIR_CACHE_DIR", str(tmp_path))
    made = []

    def make(path):
        made.append(path.write_text("program"))
        path.chmod(0o755)

    DAMAGE[damage](_cached(["source"], "", make).with_suffix(suffix))
    path = _cached(["source"], "", make)
    assert path.read_text() == "program" and os.access(path, os.X_OK)
    count = len(made)
    assert _cached(["source"], "", make) == path and len(made) == count
