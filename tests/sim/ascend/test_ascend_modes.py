"""The control register, and the casts that the scalar unit lacks."""

from contextlib import nullcontext

import numpy as np
import pytest

from tests.sim.ascend.harness import Bodies
from tilemlir.sim.ascend.build import _compiler, _is_gcc
from tilemlir.sim.errors import SimulationError

GCC = _is_gcc(*_compiler())
CHIPS = [Bodies("__vector__", arch=arch) for arch in ("dav-2201", "dav-3510")]
RESTORED = """int64_t before = GetCtrlSpr<48, 48>(); SetCtrlSpr<48, 48>(1); InitSocState();
    Duplicate(a, float(before + 2 * GetCtrlSpr<48, 48>()), 8); SYNC(V_MTE3); DataCopy(gz, a, 8);
    SetCtrlSpr<48, 48>(before);"""


@pytest.mark.parametrize("run", [chip.add(RESTORED) for chip in CHIPS])
def test_the_saturation_bit_outlasts_init_and_can_be_given_back(run):
    z = np.zeros(8, np.float32)
    run(z.copy(), z.copy(), z)
    assert (z == 2).all()


@pytest.mark.parametrize(
    ("run", "problem"),
    [
        (CHIPS[0].add("SetCtrlSpr<60, 60>(0);"), "can only set 48 on dav-2201"),
        (CHIPS[1].add("SetCtrlSpr<48, 48>(0); Duplicate(a, 1.f, 8);"), "does not compute in the saturating mode"),
    ],
)
def test_what_the_model_lacks_is_refused(run, problem):
    with pytest.raises(SimulationError, match=problem):
        run()


@pytest.mark.parametrize(
    ("value", "types"),
    [("float(uint32_t(which))", "unsigned int to float"), ("int(as<uint8_t>(0.5f * which))", "float to unsigned char")],
)
def test_casts_between_floats_and_unsigned_integers(value, types):
    helpers = """template <typename T> __aicore__ inline T as(float x) { return x; }
        float on_the_host(unsigned n) { return n; }"""
    run = Bodies("__vector__", helpers=helpers).add(
        f"a.SetValue(0, float(int64_t(uint32_t(which))));\na.SetValue(1, {value});"
    )
    with (
        pytest.raises(SimulationError, match=rf"(?s)a cast from {types}.*(SetValue\(1|T as)") if GCC else nullcontext()
    ):
        run()


def test_a_cast_is_judged_by_its_own_variable_among_those_of_one_name():
    single = "{ const float v = which; a.SetValue(0, %s); }\n"
    whole = "{ const int64_t v = which; a.SetValue(1, int(uint64_t(v) % 3)); }\n"
    Bodies("__vector__").add(whole + single % "v")()
    with pytest.raises(SimulationError, match=r"(?s)a cast from float to .*SetValue\(0") if GCC else nullcontext():
        Bodies("__vector__").add(single % "int(uint32_t(v))" + whole)()
