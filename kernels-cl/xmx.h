// The matrix instruction of Intel's GPUs: an 8 x SLICE left operand times a SLICE x LANES right one. A slice is 32
// bytes of the reduction.
//
//   Left    component i is row i, whose slice is dealt out to the lanes in order
//   Right   a lane holds the slice of one column
//   Sums    a lane holds one column; component i is row i
//
// LANES must be the device's smallest sub-group size. With another, a kernel builds and is wrong.

#pragma once

#include "../kernels-common/dialect/element.h"

#if TYPE == F16
#define multiply_add intel_sub_group_f16_f16_matrix_mad_k16
#elif TYPE == BF16
#define multiply_add intel_sub_group_bf16_bf16_matrix_mad_k16
#elif TYPE == I8
#define multiply_add intel_sub_group_i8_i8_matrix_mad_k32
#else
#error "the matrix units have no instruction for this TYPE"
#endif

#if TYPE == I8
#define SLICE 32
typedef int8 Sums;
#else
#define SLICE 16
typedef float8 Sums;
#endif

// The elements in 16 bytes.
#define CHUNK (SLICE / 2)

typedef int8 Right;

// `read_left` takes the slices of 8 consecutive rows.
#if LANES == 16
typedef short8 Left;
DEVICE Left read_left(LOCAL const uint4* rows) {
    return as_short8(intel_sub_group_block_read_us8((LOCAL const ushort*)rows));
}
#else
typedef int8 Left;
DEVICE Left read_left(LOCAL const uint4* rows) { return as_int8(intel_sub_group_block_read8((LOCAL const uint*)rows)); }
#endif

// An aligned chunk, or zeros.
DEVICE uint4 fetch_chunk(bool present, GLOBAL const Element* from) {
    uint4 words = 0;
    if (present) words = *(GLOBAL const uint4*)from;
    return words;
}

// Brings the cache line of an aligned element nearer, without waiting for it.
DEVICE void prefetch_line(bool present, GLOBAL const Element* from) {
    if (present) prefetch((GLOBAL const uint*)from, 1);
}

DEVICE void unpack_sums(Sums sums, Sum* to) {
    to[0] = sums.s0, to[1] = sums.s1, to[2] = sums.s2, to[3] = sums.s3;
    to[4] = sums.s4, to[5] = sums.s5, to[6] = sums.s6, to[7] = sums.s7;
}
