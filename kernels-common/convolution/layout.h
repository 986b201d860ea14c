// Where a weight's offsets lie.

#pragma once

#include "../dialect/common.h"

// The distance between two offsets, and the sizes of the kernel axes whose order the weight reverses, or ones.
#define OFFSET_PARAMETERS uint offset_stride, uint size0, uint size1, uint size2, uint size3
#define OFFSET_ARGUMENTS offset_stride, size0, size1, size2, size3

DEVICE u64 start_of(uint offset, OFFSET_PARAMETERS) {
    if (size0 * size1 * size2 * size3 > 1) {
        const uint tap3 = offset % size3, tap2 = offset / size3 % size2, tap1 = offset / (size3 * size2) % size1;
        offset = ((tap3 * size2 + tap2) * size1 + tap1) * size0 + offset / (size3 * size2 * size1);
    }
    return (u64)offset * offset_stride;
}
