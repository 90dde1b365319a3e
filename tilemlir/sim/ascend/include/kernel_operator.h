// A stand-in for Ascend C's basic API. It computes nothing: each call becomes a message to the NumPy model.
#pragma once

#include "model/copy.h"
#include "model/cube.h"
#include "model/launch.h"
#include "model/scalar.h"
#include "model/sort.h"
#include "model/system.h"
#include "model/vector.h"

#if __NPU_ARCH__ == 3510
#include "model/cube_3510.h"
#include "model/vector_3510.h"
#endif

#ifdef TILEMLIR_HAS_SIMD  // From build.py, so that other kernels do not pay for these.
#include "model/simd_compute.h"
#include "model/simd_moves.h"
#endif
