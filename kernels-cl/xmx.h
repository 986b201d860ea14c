// The matrix instruction of Intel's GPUs: an 8 x 16 left operand times a 16 x LANES right one, summed in float.
//
//   Left    component i is row i; a lane holds one of its 16 depths, or two neighbouring ones if LANES is 8
//   Right   a lane holds one column; component j is its depths 2j and 2j + 1
//   float8  a lane holds one column of the sums; component i is row i
//
// LANES must be the device's smallest sub-group size. With another, a kernel builds and is wrong.

#pragma once

#include "../kernels-common/dialect/element.h"

#if TYPE == F16
#define multiply_add intel_sub_group_f16_f16_matrix_mad_k16
#elif TYPE == BF16
#define multiply_add intel_sub_group_bf16_bf16_matrix_mad_k16
#else
#error "the matrix units have no instruction for this TYPE"
#endif

typedef int8 Right;

// `read_left` takes 8 consecutive rows of 16 elements.
#if LANES == 16
typedef short8 Left;
DEVICE Left read_left(LOCAL const ushort8* rows) {
    return as_short8(intel_sub_group_block_read_us8((LOCAL const ushort*)rows));
}
#else
typedef int8 Left;
DEVICE Left read_left(LOCAL const ushort8* rows) {
    return as_int8(intel_sub_group_block_read8((LOCAL const uint*)rows));
}
#endif

// Eight elements that are aligned to 16 bytes, or zeros.
DEVICE ushort8 fetch_eight(bool present, GLOBAL const Element* from) {
    uint4 words = 0;
    if (present) words = *(GLOBAL const uint4*)from;
    return as_ushort8(words);
}

DEVICE void unpack_sums(float8 sums, float* to) {
    to[0] = sums.s0, to[1] = sums.s1, to[2] = sums.s2, to[3] = sums.s3;
    to[4] = sums.s4, to[5] = sums.s5, to[6] = sums.s6, to[7] = sums.s7;
}
