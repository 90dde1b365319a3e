"""Many small kernel bodies in one source, picked by a number, so that a test file needs one build."""

import numpy as np

from tilemlir.sim import ascend
from tilemlir.sim.labels import Labels, TileLabel

PRELUDE = """#include "kernel_operator.h"
#include "acl/acl.h"
using namespace AscendC;
#define SET(event, id) SetFlag<HardEvent::event>(id)
#define WAIT(event, id) WaitFlag<HardEvent::event>(id)
#define SYNC(event) SET(event, 0); WAIT(event, 0)
#define DRAIN PipeBarrier<PIPE_ALL>()
template <typename T> __aicore__ inline GlobalTensor<T> gm(GM_ADDR pointer) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(pointer));
    return tensor;
}
template <typename T> __aicore__ inline LocalTensor<T> at(TPosition position, uint32_t address, uint32_t bytes = 8192) {
    return LocalTensor<T>(position, address, bytes / sizeof(T));
}
template <typename T> __aicore__ inline LocalTensor<T> ub(uint32_t slot) {
    return at<T>(TPosition::VECCALC, slot * 8192);
}
"""

TILES = [TileLabel("kernel", name, "ub", 8192 * slot, 8192 * (slot + 1)) for slot, name in enumerate("abcd")]


class Bodies:
    """Each body sees the pointers x, y and z, and the float tensors gx, gy, gz (global) and a, b, c, d (UB)."""

    def __init__(self, kind, before="InitSocState();", after="DRAIN;", arch="dav-2201", top="", helpers=""):
        """`top` comes before the headers, and `helpers` before the kernel."""
        self.arch, self.top, self.helpers = arch, top, helpers
        self.kind, self.before, self.after, self.bodies = kind, before, after, []

    def add(self, body):
        """A function that runs `body` on up to three arrays."""
        self.bodies.append(body)
        which = len(self.bodies) - 1

        def run(*arrays, blocks=1, cores=24, ub=0):
            args = [*arrays, *(np.ones(2048, np.float32) for _ in range(3 - len(arrays)))]
            args += [np.int32(which), np.uint32(blocks), np.uint32(ub)]
            return ascend.call(
                self.source(), "run", args, arch=self.arch, cores=cores, labels=Labels(TILES), names="xyz"
            )

        return run

    def source(self):
        cases = "".join(f"case {which}: {{\n{body}\n}} break;\n" for which, body in enumerate(self.bodies))
        return f"""{self.top}{PRELUDE}{self.helpers}
__global__ {self.kind} void kernel(GM_ADDR x, GM_ADDR y, GM_ADDR z, int32_t which) {{
auto gx = gm<float>(x), gy = gm<float>(y), gz = gm<float>(z);
auto a = ub<float>(0), b = ub<float>(1), c = ub<float>(2), d = ub<float>(3);
{self.before}
switch (which) {{
{cases}}}
{self.after}
}}
extern "C" int run(uint8_t* x, uint8_t* y, uint8_t* z, int32_t which, uint32_t blocks, uint32_t ub) {{
    kernel<<<blocks, ub, nullptr>>>(x, y, z, which);
    return 0;
}}
"""


def integers(shape, dtype, seed=0):
    """Small whole numbers, whose sums and products are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)
