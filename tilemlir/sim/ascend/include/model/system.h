// A core's identity, its mode registers, and synchronisation.
#pragma once

#include "types.h"

enum pipe_t { PIPE_S, PIPE_V, PIPE_M, PIPE_MTE1, PIPE_MTE2, PIPE_MTE3, PIPE_ALL, PIPE_FIX };
enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3, EVENT_ID4, EVENT_ID5, EVENT_ID6, EVENT_ID7 };

#ifdef TILEMLIR_EXACT_WIDTHS  // The vendor's macros fit nowhere but straight after `if`.
#define ASCEND_IS_AIC constexpr(true)
#define ASCEND_IS_AIV constexpr(true)
#else
#define ASCEND_IS_AIC (tilemlir_model::place({__LINE__}).cube)
#define ASCEND_IS_AIV (!tilemlir_model::place({__LINE__}).cube)
#endif

#define TILEMLIR_EVENTS(X)                                                                                      \
    X(S_V) X(S_MTE2) X(S_MTE3) X(V_S) X(V_V) X(V_M) X(V_MTE1) X(V_MTE2) X(V_MTE3) X(M_S) X(M_V) X(M_MTE1)        \
    X(M_MTE2) X(M_FIX) X(MTE1_V) X(MTE1_M) X(MTE1_MTE2) X(MTE1_MTE3) X(MTE1_FIX) X(MTE2_S) X(MTE2_V) X(MTE2_M)   \
    X(MTE2_MTE1) X(MTE2_MTE3) X(MTE2_FIX) X(MTE3_S) X(MTE3_V) X(MTE3_MTE1) X(MTE3_MTE2) X(FIX_S) X(FIX_M)        \
    X(FIX_MTE1) X(FIX_MTE2) X(FIX_MTE3) X(FIX_FIX)
#define TILEMLIR_ENUMERATOR(name) name,
#define TILEMLIR_STRING(name) #name,

namespace tilemlir_model {
inline constexpr const char* event_names[] = {TILEMLIR_EVENTS(TILEMLIR_STRING)};
inline constexpr const char* pipe_names[] = {"S", "V", "M", "MTE1", "MTE2", "MTE3", "ALL", "FIX"};
}  // namespace tilemlir_model

namespace tilemlir_model {
// Lets the model run other cores until this one may go on.
void yield();
// Where pipes can wait for other cores, so can the scalar unit whenever it waits for a pipe.
inline void yield_if(bool waits) {
    if (__NPU_ARCH__ == 3510 && waits) yield();
}
constexpr bool ends_on_scalar(const char* event) { return *event == '_' ? event[1] == 'S' : ends_on_scalar(event + 1); }
}  // namespace tilemlir_model

namespace AscendC {

enum class HardEvent : uint8_t { TILEMLIR_EVENTS(TILEMLIR_ENUMERATOR) };
enum class MemDsbT : uint8_t { ALL, DDR, UB, SEQ };

inline int64_t GetBlockIdx(TILEMLIR_LINE) { return tilemlir_model::place(line).block; }
inline int64_t GetBlockNum(TILEMLIR_LINE) { return tilemlir_model::place(line).blocks; }
inline int64_t GetSubBlockIdx(TILEMLIR_LINE) { return tilemlir_model::place(line).sub_block; }
inline int64_t GetSubBlockNum(TILEMLIR_LINE) { return tilemlir_model::place(line).sub_blocks; }
inline int64_t GetTaskRatio(TILEMLIR_LINE) { return tilemlir_model::place(line).sub_blocks; }
constexpr int16_t GetDataBlockSizeInBytes() { return 32; }

inline void InitSocState(TILEMLIR_LINE) { TILEMLIR_CALL("init", "InitSocState"); }
inline void Trap(TILEMLIR_LINE) { TILEMLIR_CALL("trap", "Trap"); }

template <HardEvent event> void SetFlag(tilemlir_model::I32 eventID, TILEMLIR_LINE) {
    TILEMLIR_CALL("set_flag", "SetFlag") TILEMLIR_FIELD(eventID).text("event", tilemlir_model::event_names[int(event)]);
    tilemlir_model::yield_if(tilemlir_model::event_names[int(event)][0] == 'S');
}
template <HardEvent event> void WaitFlag(tilemlir_model::I32 eventID, TILEMLIR_LINE) {
    TILEMLIR_CALL("wait_flag", "WaitFlag") TILEMLIR_FIELD(eventID).text("event", tilemlir_model::event_names[int(event)]);
    tilemlir_model::yield_if(tilemlir_model::ends_on_scalar(tilemlir_model::event_names[int(event)]));
}
template <pipe_t pipe> void PipeBarrier(TILEMLIR_LINE) {
    TILEMLIR_CALL("barrier", "PipeBarrier").text("pipe", tilemlir_model::pipe_names[pipe]);
    tilemlir_model::yield_if(pipe == PIPE_ALL);
}
template <MemDsbT memory> void DataSyncBarrier(TILEMLIR_LINE) {
    TILEMLIR_CALL("data_barrier", "DataSyncBarrier")("memory", int(memory));
}

template <uint8_t modeId, pipe_t pipe> void CrossCoreSetFlag(tilemlir_model::U16 flagId, TILEMLIR_LINE) {
    TILEMLIR_CALL("cross_set", "CrossCoreSetFlag") TILEMLIR_FIELD(modeId) TILEMLIR_FIELD(flagId)
        .text("pipe", tilemlir_model::pipe_names[pipe]);
}
template <uint8_t modeId = 0, pipe_t pipe = PIPE_S> void CrossCoreWaitFlag(tilemlir_model::U16 flagId, TILEMLIR_LINE) {
    TILEMLIR_CALL("cross_wait", "CrossCoreWaitFlag") TILEMLIR_FIELD(modeId) TILEMLIR_FIELD(flagId)
        .text("pipe", tilemlir_model::pipe_names[pipe]);
    if (__NPU_ARCH__ == 2201 || pipe == PIPE_S) tilemlir_model::yield();
}

// The hardware form, which is made of the cross-core flags 11 to 14.
template <bool isAIVOnly = true> void SyncAll(TILEMLIR_LINE) {
    bool cube = tilemlir_model::place(line).cube;
    if (isAIVOnly && cube && __NPU_ARCH__ == 3510) return;
    PipeBarrier<PIPE_ALL>(line);
    if (isAIVOnly) {
        CrossCoreSetFlag<0, PIPE_MTE3>(14, line), CrossCoreWaitFlag(14, line);
    } else if (cube) {
        CrossCoreWaitFlag(12, line);
        CrossCoreSetFlag<0, PIPE_FIX>(11, line), CrossCoreWaitFlag(11, line);
        CrossCoreSetFlag<2, PIPE_FIX>(13, line);
    } else {
        CrossCoreSetFlag<2, PIPE_MTE3>(12, line), CrossCoreWaitFlag(13, line);
    }
}

template <int8_t startBit, int8_t endBit> void SetCtrlSpr(int64_t value, TILEMLIR_LINE) {
    TILEMLIR_CALL("control", "SetCtrlSpr") TILEMLIR_FIELD(startBit) TILEMLIR_FIELD(endBit) TILEMLIR_FIELD(value);
}
template <int8_t startBit, int8_t endBit> int64_t GetCtrlSpr(TILEMLIR_LINE) {
    TILEMLIR_CALL("read_control", "GetCtrlSpr") TILEMLIR_FIELD(startBit) TILEMLIR_FIELD(endBit);
    return tilemlir_model::answer();
}

#if __NPU_ARCH__ == 3510
using MutexID = uint8_t;
struct Mutex {
    template <pipe_t pipe> static void Lock(tilemlir_model::U8 id, TILEMLIR_LINE) {
        TILEMLIR_CALL("lock", "Lock") TILEMLIR_FIELD(id).text("pipe", tilemlir_model::pipe_names[pipe]);
        tilemlir_model::yield_if(pipe == PIPE_S);
    }
    template <pipe_t pipe> static void Unlock(tilemlir_model::U8 id, TILEMLIR_LINE) {
        TILEMLIR_CALL("unlock", "Unlock") TILEMLIR_FIELD(id).text("pipe", tilemlir_model::pipe_names[pipe]);
    }
};
#endif

#define TILEMLIR_ATOMIC(Name)                                                          \
    template <typename T> void Name(TILEMLIR_LINE) {                                   \
        TILEMLIR_CALL("atomic_on", #Name).text("type", tilemlir_model::type_name<T>()); \
    }
TILEMLIR_ATOMIC(SetAtomicAdd)
TILEMLIR_ATOMIC(SetAtomicMax)
TILEMLIR_ATOMIC(SetAtomicMin)
inline void DisableDmaAtomic(TILEMLIR_LINE) { TILEMLIR_CALL("atomic_off", "DisableDmaAtomic"); }
inline void SetAtomicNone(TILEMLIR_LINE) { TILEMLIR_CALL("atomic_off", "SetAtomicNone"); }

}  // namespace AscendC
