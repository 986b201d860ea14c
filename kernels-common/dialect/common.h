// What sparsefold's own kernels share, beyond the dialect.

#pragma once

#include "constants.h"
#include "dialect.h"

// A pointer that may be null is read only through this. Where all threads share an address, Mesa's llvmpipe loads from
// it even under a false condition, so there each thread is made to seem to have its own.
#ifdef SPARSEFOLD_LLVMPIPE
#define OPTIONAL(pointer) ((pointer) + (THREAD >> 20))
#else
#define OPTIONAL(pointer) (pointer)
#endif

// The size of some sites. On a tape `most_rows` is only a bound, and the device keeps a record from
// extents[record] on: the true rows, which may exceed it; the batch size; each axis's extent.
#define EXTENTS_PARAMETERS(qualifier) uint most_rows, GLOBAL qualifier uint *extents, uint record
#define LIVE_ROWS (extents ? min(most_rows, OPTIONAL(extents)[record]) : most_rows)

#define UNROLL_BY_2 _Pragma("unroll 2")
#define UNROLL_BY_4 _Pragma("unroll 4")
#define UNROLL_BY_8 _Pragma("unroll 8")
#define UNROLL_BY_16 _Pragma("unroll 16")

// A division of 64 bits takes several times as long as one of 32.
DEVICE u64 divide_sizes(u64 a, u64 b) { return (a | b) >> 32 ? a / b : (uint)a / (uint)b; }

DEVICE uint lowest_bit(uint bits) { return 31 - clz(bits & (0u - bits)); }

// A bijection that spreads every bit of its input over the high bits of its result.
DEVICE uint scramble(uint bits) {
    bits *= 0x9E3779B1u;
    return (bits ^ bits >> 15) * 0x85EBCA6Bu;
}
