from tilemlir.runtime.source_labels import read_labels
from tilemlir.sim.labels import TileLabel

SOURCE = """\
extern "C" __global__ void __launch_bounds__(384, 1)
first(float* x) {
  // my file.mlir:20
  const uint32_t a = shared + 1024;  // tile %a: shared bytes 1024..2048
  if (x) {
    float acc[128];  // tile %acc: fragment
    // my file.mlir:29
    for (int i = 0; i < 128; ++i) {
      acc[i] = 0;
    }
    acc_2[0] = 0;  // not acc
    use(acc);
  } else {
    int acc = 0;
  }
}
void helper() {}
__global__ __mix__(1, 2) void second(GM_ADDR x) {
  LocalTensor<half> b(TPosition::A1, 0, 64);  // tile %b: l1 bytes 0..128
}
"""


def test_tiles_belong_to_their_kernel_and_a_fragment_to_its_block():
    assert read_labels(SOURCE).tiles == (
        TileLabel("first", "%a", "shared", 1024, 2048),
        TileLabel("first", "%acc", "fragment", lines=frozenset({6, 9, 12})),
        TileLabel("second", "%b", "l1", 0, 128),
    )


def test_an_origin_lasts_until_the_next_or_the_end_of_the_function():
    expected = dict.fromkeys(range(4, 7), "my file.mlir:20") | dict.fromkeys(range(8, 16), "my file.mlir:29")
    assert read_labels(SOURCE).origins == expected
