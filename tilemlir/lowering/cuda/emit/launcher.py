"""Prints the C launcher of a function, which runs on the host, and holds the helpers that it calls."""

from __future__ import annotations

import textwrap

from xdsl.dialects.builtin import MemRefType, i1
from xdsl.ir import Operation, SSAValue

from tilemlir.dialects import nvgpu_ext as nv
from tilemlir.dialects.tile import LaunchOp, bytes_of, element_type_of, marks
from tilemlir.dialects.tile.elements import ElementType
from tilemlir.dialects.tile.host import CoreCountOp, kernel_parameters
from tilemlir.lowering.c_launcher import HOST_HELPERS, LauncherPrinter
from tilemlir.lowering.c_scalars import ATOM, Expr, call
from tilemlir.targets.nvidia import tensor_map_type

_WIDTH = 120

LAUNCH_HELPERS = {
    **HOST_HELPERS,
    "count_sms": """\
inline int count_sms(int64_t* count) {
  int device, sms;
  if (int status = cudaGetDevice(&device)) return status;
  if (int status = cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device)) return status;
#ifdef TL_MAX_SMS  // a number or a variable: persistent grids are planned for no more SMs than this
  if ((TL_MAX_SMS) > 0 && (TL_MAX_SMS) < sms) sms = (TL_MAX_SMS);
#endif
  *count = sms;
  return 0;
}""",
    "encode_map": """\
// Sizes, strides and box come innermost first. The driver is reached through the runtime, so -lcuda is not needed.
inline int encode_map(TensorMap* map, CUtensorMapDataType type, const void* base, int rank, const cuuint64_t* sizes,
                      const cuuint64_t* stride_bytes, const cuuint32_t* box, CUtensorMapSwizzle swizzle) {
  void* encode = nullptr;
  if (int status = cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault))
    return status;
  if (!encode) return cudaErrorSymbolNotFound;
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  alignas(128) CUtensorMap made;
  const int status = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
      &made, type, rank, const_cast<void*>(base), sizes, stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  memcpy(map, &made, sizeof(made));
  return status;
}""",
    "launch": """\
// A dependent kernel may start while the one before it in the stream still runs, and waits for that itself.
template <bool Dependent = false, class Kernel, class... Arguments>
int launch(Kernel kernel, int64_t blocks, int threads, int shared_bytes, void* stream, const Arguments&... arguments) {
  const void* entry = reinterpret_cast<const void*>(kernel);
  const void* pointers[] = {&arguments..., nullptr};
  if (int status = cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes))
    return status;
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), size_t(shared_bytes),
                                     static_cast<cudaStream_t>(stream), &early, Dependent};
  return cudaLaunchKernelExC(&config, entry, const_cast<void**>(pointers));
}""",
}


class CudaLauncher(LauncherPrinter):
    def line(self, text: str) -> None:
        room = _WIDTH - 2 * self._depth
        if "//" not in text and len(text) > room:
            pieces = text.replace(" ", "\0").replace(",\0", ", ").replace("&&\0", "&& ")
            rows = textwrap.wrap(pieces, room - 4, break_long_words=False, break_on_hyphens=False)
            text = f"\n{'  ' * self._depth}    ".join(rows).replace("\0", " ")
        super().line(text)

    def count_cores(self, op: CoreCountOp, variable: str) -> str:
        return f"tl::count_sms(&{variable})"

    def statement(self, op: Operation) -> None:
        if not isinstance(op, nv.TensorMapOp):
            super().statement(op)
            return
        element, swizzle = element_type_of(op.memref), op.swizzle
        name = self.declare(op.result, "map")
        sizes = [f"cuuint64_t({size})" for size in reversed(self.sizes[op.memref])]
        strides = [f"cuuint64_t({stride} * {bytes_of(element)})" for stride in self.strides[op.memref][-2::-1]]
        arrays = [self.names.fresh(f"{name}_{part}") for part in ("sizes", "strides", "box")]
        self.line(f"const cuuint64_t {arrays[0]}[] = {{{', '.join(sizes)}}};")
        self.line(f"const cuuint64_t {arrays[1]}[] = {{{', '.join(strides) or 0}}};")
        self.line(f"const cuuint32_t {arrays[2]}[] = {{{', '.join(map(str, op.box[::-1]))}}};")
        self.line(f"tl::TensorMap {name};")
        kind = f"CU_TENSOR_MAP_DATA_TYPE_{tensor_map_type(ElementType.of(element).numpy_name, bytes_of(element))}"
        pattern = f"CU_TENSOR_MAP_SWIZZLE_{f'{swizzle}B' if swizzle else 'NONE'}"
        encode = call("tl::encode_map", f"&{name}", kind, self[op.memref], len(sizes), *arrays, pattern)
        self.line(f"if (int status = {encode}) return status;")

    def launch(self, op: LaunchOp, blocks: Expr) -> None:
        sizes = (mark.of(op) for mark in (marks.BLOCK_SIZE, marks.SHARED_BYTES))
        arguments = map(self._argument, kernel_parameters(op))
        started = call(
            "tl::launch" + "<true>" * op.is_dependent, marks.KERNEL.of(op), blocks, *sizes, "stream", *arguments
        )
        self.line(f"if (int status = {started}) return status;")

    def _argument(self, value: SSAValue) -> Expr:
        """It is passed by address, so it must have exactly the parameter's type."""
        found = self[value]
        if isinstance(value.type, MemRefType | nv.TensorMapType) or (
            found.binding == ATOM and found.text.isidentifier()
        ):
            return found
        return call("bool" if value.type == i1 else self.type_name(value), found)
