// Where the compiler can build single functions for AVX2, defines WITH_AVX2 to mark them. Call them only if has_avx2.
// Tests set TFRTOOL_VECTORS=portable to run the portable code in their place.
#pragma once

#include "buffers.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define WITH_AVX2 __attribute__((target("avx2,popcnt")))

inline const bool has_avx2 = [] {
    const char* wanted = std::getenv("TFRTOOL_VECTORS");
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && !(wanted && Span(wanted) == "portable");
}();
#endif
