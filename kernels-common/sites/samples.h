// The rows of each sample.
//
// `keys` holds (sample << 32 | row) for every row in ascending order, or is null if all are in sample 0. Rows outside
// the batch, and those that a tape does not use, come last.

#pragma once

#include "../dialect/common.h"

// The number of rows in earlier samples.
DEVICE uint rows_before(GLOBAL const u64* keys, uint rows, u64 sample) {
    if (!keys) return sample == 0 ? 0 : rows;
    uint start = 0;
    for (uint end = rows; start < end;) {
        const uint middle = (start + end) / 2;
        if (OPTIONAL(keys)[middle] >> 32 < sample) start = middle + 1;
        else end = middle;
    }
    return start;
}
