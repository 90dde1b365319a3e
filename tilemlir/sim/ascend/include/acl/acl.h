// A stand-in for the few calls of the ACL runtime that a launcher needs. Every stream is synchronous.
#pragma once

#include "../model/channel.h"

using aclError = int;
using aclrtStream = void*;
constexpr aclError ACL_SUCCESS = 0;
constexpr aclError ACL_ERROR_NONE = 0;
constexpr aclError ACL_ERROR_INVALID_PARAM = 100000;

enum aclrtDevAttr {
    ACL_DEV_ATTR_AICORE_CORE_NUM = 101,
    ACL_DEV_ATTR_CUBE_CORE_NUM = 102,
    ACL_DEV_ATTR_VECTOR_CORE_NUM = 201,
};
enum aclrtLastErrLevel { ACL_RT_THREAD_LEVEL };
enum aclrtDevResLimitType { ACL_RT_DEV_RES_CUBE_CORE, ACL_RT_DEV_RES_VECTOR_CORE };
enum aclrtMemMallocPolicy { ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEM_MALLOC_HUGE_ONLY, ACL_MEM_MALLOC_NORMAL_ONLY };
enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE,
    ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_DEVICE_TO_DEVICE,
};

inline aclError aclrtGetDevice(int32_t* deviceId) {
    *deviceId = 0;
    return ACL_SUCCESS;
}
inline aclError aclrtSynchronizeStream(aclrtStream) { return ACL_SUCCESS; }
// A launch that would fail ends the simulation with a report.
inline aclError aclrtGetLastError(aclrtLastErrLevel) { return ACL_SUCCESS; }

aclError aclrtGetDeviceInfo(uint32_t deviceId, aclrtDevAttr attr, int64_t* value, TILEMLIR_LINE);
aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy, TILEMLIR_LINE);
aclError aclrtFree(void* devPtr, TILEMLIR_LINE);
aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count, TILEMLIR_LINE);
aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind, TILEMLIR_LINE);

inline aclError aclrtGetStreamResLimit(aclrtStream, aclrtDevResLimitType type, uint32_t* value, TILEMLIR_LINE) {
    int64_t cores;
    aclrtGetDeviceInfo(0, type == ACL_RT_DEV_RES_CUBE_CORE ? ACL_DEV_ATTR_CUBE_CORE_NUM : ACL_DEV_ATTR_VECTOR_CORE_NUM, &cores, line);
    *value = static_cast<uint32_t>(cores);
    return ACL_SUCCESS;
}
inline aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count, aclrtStream, TILEMLIR_LINE) {
    return aclrtMemset(devPtr, maxCount, value, count, line);
}
