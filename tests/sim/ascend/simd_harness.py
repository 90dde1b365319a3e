"""Small SIMD functions, each a body of one kernel."""

import ml_dtypes
import numpy as np

from tests.sim.ascend.harness import Bodies

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
_C_NAMES = {F16: "half", BF16: "bfloat16_t", F32: "float", E4M3: "fp8_e4m3fn_t", E5M2: "fp8_e5m2_t"}
_HELPERS = """using namespace AscendC::MicroAPI;
constexpr auto MERGING = MaskMergeMode::MERGING, ZEROING = MaskMergeMode::ZEROING;
constexpr auto UPDATE = PostLiteral::POST_MODE_UPDATE;
constexpr auto BLOCKS = DataCopyMode::DATA_BLOCK_COPY;
#define BAR(first, second) LocalMemBar<MemType::VEC_##first, MemType::VEC_##second>()
#define UB(T, tensor) (__ubuf__ T*)tensor.GetPhyAddr()
template <typename T> __simd_callee__ inline MaskReg first(uint32_t count) { return UpdateMask<T>(count); }
__aicore__ inline void bring(GM_ADDR x, GM_ADDR y) {
    DataCopy(ub<float>(0), gm<float>(x), 2048); DataCopy(ub<float>(1), gm<float>(y), 2048);
    Duplicate(ub<float>(2), 0.0f, 2048);
}
"""


def c_name(dtype):
    return _C_NAMES.get(dtype) or f"{np.dtype(dtype)}_t"


class Functions(Bodies):
    """A function sees the inputs at p and q (tiles a and b), zeros at out (c), and unwritten memory at spare (d).

    It has the registers x, y and z of the inputs' type T, r of the result's type R, and the masks all (for T) and m.
    """

    def __init__(self, helpers=""):
        super().__init__("__vector__", arch="dav-3510", helpers=_HELPERS + helpers)

    def function(self, body, dtype=F32, result=None, before="SYNC(MTE2_V);", after="SYNC(V_MTE3);"):
        """Something to call with up to two inputs, which returns all of tile c."""
        name, result = f"function{len(self.bodies)}", result or dtype
        t, r = c_name(dtype), c_name(result)
        self.helpers += f"""__simd_vf__ inline void {name}(
            __ubuf__ {t}* p, __ubuf__ {t}* q, __ubuf__ {r}* out, __ubuf__ {t}* spare) {{
            using T = {t}; using R = {r}; RegTensor<T> x, y, z; RegTensor<R> r; MaskReg all = CreateMask<T>(), m;
            {body}\n}}\n"""
        kernel = self.add(f"""bring(x, y); {before}
            asc_vf_call<{name}>(UB({t}, a), UB({t}, b), UB({r}, c), UB({t}, d));
            {after} DataCopy(gz, c, 2048);""")

        def run(*inputs):
            tiles = np.zeros((3, 8192), np.uint8)
            for tile, values in zip(tiles, inputs, strict=False):
                tile.view(dtype)[: np.size(values)] = np.ravel(values)
            kernel(*tiles)
            return tiles[2].view(result)

        return run
