// Instantiates CUTLASS's warp-specialised sm_90a GEMM. The program needs no GPU: it only writes out the launch.
// Build with -DCLUSTER_M and -DCLUSTER_N. Usage: cutlass_gemm M N K
#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL 1
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cutlass/cutlass.h"
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/kernel/gemm_universal.hpp"
#include "cutlass/device_kernel.h"

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Tile = cute::Shape<cute::_128, cute::_128, cute::_64>;
using Cluster = cute::Shape<cute::Int<CLUSTER_M>, cute::Int<CLUSTER_N>, cute::_1>;
using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto,
    float, float, Half, Rows, 8, Half, Rows, 8, cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Half, Rows, 8, Half, Rows, 8, float, Tile, Cluster,
    cutlass::gemm::collective::StageCount<3>, cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue>;

// Stands in for the driver: the 128 bytes become a marker and the call's arguments, as 32-bit words.
extern "C" CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank, void* base,
                                           const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                           const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                           CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  unsigned words[32] = {0x2150414d, 0, 0, 0, unsigned(size_t(base) >> 12), rank, unsigned(swizzle)};
  for (unsigned axis = 0; axis < rank; ++axis) {
    words[8 + axis] = sizes[axis];
    words[16 + axis] = axis ? strides[axis - 1] : 0;
    words[24 + axis] = box[axis];
  }
  std::memcpy(map, words, sizeof words);
  return CUDA_SUCCESS;
}

// Operands are known by their number, which takes the place of an address.
Half* operand(size_t number) { return reinterpret_cast<Half*>(number << 12); }

void* volatile kernel_address = reinterpret_cast<void*>(cutlass::device_kernel<Kernel>);

int main(int, char** words) {
  const int m = std::atoi(words[1]), n = std::atoi(words[2]), k = std::atoi(words[3]);
  Kernel::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGemm;
  arguments.problem_shape = {m, n, k, 1};
  arguments.mainloop = {operand(1), {k, {}, 0}, operand(2), {{}, n, 0}};
  arguments.epilogue = {{1.0f, 2.0f}, operand(3), {n, {}, 0}, operand(4), {n, {}, 0}};
  arguments.hw_info.sm_count = 2 * CLUSTER_M * CLUSTER_N;
  const Kernel::Params params = Kernel::to_underlying_arguments(arguments, nullptr);
  const dim3 grid = Kernel::get_grid_shape(params);
  std::printf("%u %u %u %u %d ", grid.x, grid.y, grid.z, Kernel::get_block_shape().x, Kernel::SharedStorageSize);
  for (size_t at = 0; at < sizeof params; ++at) std::printf("%02x", reinterpret_cast<const unsigned char*>(&params)[at]);
}
