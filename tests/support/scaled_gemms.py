"""A gemm with block scales, on inputs for which every sum is exact."""

from dataclasses import dataclass

import numpy as np

import tilemlir.language as T
from tests.support.narrow_programs import packed

K = 256


@dataclass(frozen=True)
class ScaledGemm:
    a: str
    b: str
    scale: str
    block: int
    word: str | None = None
    """The integers that the scales are packed in."""
    is_chunked: bool = False
    tile: tuple[int, int, int] = (64, 32, 128)

    def program(self):
        held, block, (M, N, DEPTH) = T.dtype(self.word or self.scale), self.block, self.tile
        words = max(DEPTH // block // (held.bytes if self.word else 1), 1)
        columns = K // block // (held.bytes if self.word else 1)
        layout = "blockscaled_chunk_kmajor" if self.is_chunked else None

        @T.prim_func
        def main(
            A: T.Tensor((M, K), self.a),
            B: T.Tensor((N, K), self.b),
            SA: T.Tensor((M, columns), held),
            SB: T.Tensor((N, columns), held),
            C: T.Tensor((M, N), T.float32),
        ):
            with T.Kernel():
                a, b = T.alloc_shared((M, DEPTH), self.a), T.alloc_shared((N, DEPTH), self.b)
                sa, sb = T.alloc_shared((M, words), held), T.alloc_shared((N, words), held)
                c = T.alloc_fragment((M, N), T.float32)
                for k in T.Pipelined(K // DEPTH):
                    T.copy(A[0, k * DEPTH], a)
                    T.copy(B[0, k * DEPTH], b)
                    T.copy(SA[0, k * columns * DEPTH // K], sa)
                    T.copy(SB[0, k * columns * DEPTH // K], sb)
                    T.gemm_blockscaled(
                        *(a, b, c, sa, sb),
                        transpose_B=True,
                        clear_accum=k == 0,
                        k_start=k * DEPTH,
                        sf_a_granularity_k=block,
                        sf_b_granularity_k=block,
                        sf_layout=layout,
                    )
                T.copy(c, C)

        return main

    def _stored(self, scales):
        words = scales.view(self.word or self.scale)
        if not self.is_chunked:
            return words
        tiles = np.split(words, K // self.tile[2], axis=1)
        return np.hstack([tile.reshape(-1, 32, tile.shape[1]).T.reshape(tile.shape) for tile in tiles])

    def check(self, run):
        random = np.random.default_rng(0)
        a, b = (random.choice([-6, -1.5, 0, 0.5, 1, 3], (rows, K)) for rows in self.tile[:2])
        choices = [0.5, 1, 2, 4] if "e8m0" in self.scale else [-0.75, 1, 1.25, 2]
        sa, sb = (random.choice(choices, (rows, K // self.block)) for rows in self.tile[:2])
        operands = (packed(x.astype(kind)).view(self._array(kind)) for x, kind in ((a, self.a), (b, self.b)))
        c = run(*operands, *(self._stored(scales.astype(self.scale)) for scales in (sa, sb)))
        sa, sb = (abs(scales) if self.a == FP4 else scales for scales in (sa, sb))
        np.testing.assert_array_equal(c, (a * sa.repeat(self.block, 1)) @ (b * sb.repeat(self.block, 1)).T)

    @staticmethod
    def _array(kind):
        return kind if T.dtype(kind).bits == 8 else np.uint8


FP4, FP8, POWER = "float4_e2m1fn", "float8_e4m3fn", "float8_e8m0fnu"
SCALED_GEMMS = {
    "mxfp8": ScaledGemm(FP8, "float8_e5m2", POWER, 32),
    "fp8_by_fp4_in_words": ScaledGemm(FP8, FP4, POWER, 64, "uint32"),
    "nvfp4": ScaledGemm(FP4, FP4, FP8, 16, "uint32"),
    "nvfp4_in_chunks": ScaledGemm(FP4, FP4, FP8, 16, "uint32", is_chunked=True),
    "float_scales": ScaledGemm(FP8, FP8, "float32", 128),
}
ON_TENSOR_CORES = {
    "mxfp8": ScaledGemm(FP8, "float8_e5m2", POWER, 32, tile=(128, 256, 128)),
    "mxfp8_swapped_and_coarse": ScaledGemm(FP8, FP8, POWER, 64, tile=(48, 128, 64)),
    "mxfp4": ScaledGemm(FP4, FP4, POWER, 32, tile=(256, 144, 256)),
    "nvfp4_in_chunks": ScaledGemm(FP4, FP4, FP8, 16, "uint32", is_chunked=True, tile=(128, 128, 128)),
}
