// A stand-in for libcuda and libcudart, built against NVIDIA's headers so that each signature is the real one.
// Every call goes to stub_card.py as its name and one 64-bit word for each argument. With no handler, it does nothing.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdint>
#include <string>

namespace {
int (*handler)(const char* name, const uint64_t* words, int count);

template <class... Arguments> int forward(const char* name, Arguments... arguments) {
  const uint64_t words[] = {0, (uint64_t)arguments...};
  return handler ? handler(name, words + 1, sizeof...(arguments)) : 0;
}

const auto& value_of(const CUlaunchAttribute& attribute) { return attribute.value; }
const auto& value_of(const cudaLaunchAttribute& attribute) { return attribute.val; }

// 1 if a launch's one attribute lets it start early, 0 if it has none, and 2 for anything else.
template <class Config, class Id> int early(const Config& config, Id id) {
  if (!config.numAttrs) return 0;
  const bool allowed = value_of(*config.attrs).programmaticStreamSerializationAllowed == 1;
  return config.numAttrs == 1 && config.attrs->id == id && allowed ? 1 : 2;
}

// Only this library's own: a function that the stub lacks is reported as missing.
void* find(const std::string& name) {
  static void* self = [] {
    Dl_info info;
    dladdr((void*)&handler, &info);
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  void* found = dlsym(self, (name + "_v2").c_str());
  return found ? found : dlsym(self, name.c_str());
}
}  // namespace

#define DRIVER(...) { return CUresult(forward(__func__, __VA_ARGS__)); }
#define RUNTIME(...) { return cudaError_t(forward(__func__, __VA_ARGS__)); }

extern "C" {
void stub_set_handler(decltype(handler) function) { handler = function; }

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* status) {
  *function = find(name);
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuInit(unsigned flags) DRIVER(flags)
CUresult cuDeviceGet(CUdevice* device, int ordinal) DRIVER(device, ordinal)
CUresult cuDeviceGetName(char* name, int length, CUdevice device) DRIVER(name, length, device)
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) DRIVER(value, which, device)
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) DRIVER(context, device)
CUresult cuCtxPushCurrent(CUcontext context) DRIVER(context)
CUresult cuCtxPopCurrent(CUcontext* context) DRIVER(context)
CUresult cuCtxSynchronize() { return CUresult(forward(__func__)); }
CUresult cuStreamSynchronize(CUstream stream) DRIVER(stream)
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) DRIVER(address, bytes)
CUresult cuMemFree(CUdeviceptr address) DRIVER(address)
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) DRIVER(to, from, bytes)
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) DRIVER(to, from, bytes)
CUresult cuModuleLoadData(CUmodule* module, const void* image) DRIVER(module, image)
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) DRIVER(function, module, name)
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) DRIVER(function, which, value)
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill)
    DRIVER(map, type, rank, address, sizes, strides, box, steps, interleave, swizzle, promotion, fill)
CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) DRIVER(map, address)
CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** parameters, void** extra)
    DRIVER(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes,
           c->hStream, parameters, early(*c, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION), extra)

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = find(name);
  if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDevice(int* device) RUNTIME(device)
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) RUNTIME(value, which, device)
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute which, int value)
    RUNTIME(function, which, value)
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* function, void** parameters)
    RUNTIME(function, c->gridDim.x, c->gridDim.y, c->gridDim.z, c->blockDim.x, c->blockDim.y, c->blockDim.z,
            c->dynamicSmemBytes, c->stream, parameters, early(*c, cudaLaunchAttributeProgrammaticStreamSerialization))

// What nvcc's own start-up code calls. The wrapper is two ints and then the fat binary's address.
void** __cudaRegisterFatBinary(void* wrapper) { return static_cast<void***>(wrapper)[1]; }
void __cudaRegisterFunction(void** image, const char* function, char*, const char* name, int, void*, void*, void*,
                            void*, int*) {
  forward("register_function", image, function, name);
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
// For the <<<...>>> syntax, which our launchers do not use but nvcc links.
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) { return cudaErrorNotSupported; }
cudaError_t __cudaGetKernel(cudaKernel_t*, const void*) { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t) { return cudaErrorNotSupported; }
}
