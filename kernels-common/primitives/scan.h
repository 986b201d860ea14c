// Prefix sums within a work-group.

#pragma once

#include "../dialect/common.h"

// The items that one work-group of a counting or compacting kernel takes.
#define BLOCK (RUN * THREADS)

// Returns the sum of the lower threads' values. Every thread calls it, with one scratch array of THREADS
// words, whose last word holds the sum of all the values until the next call.
#ifdef sum_in_warp
DEVICE uint sum_below(uint value, LOCAL uint* scratch) {
    uint sum = sum_in_warp(value);
    BARRIER();
    if (THREAD % 32 == 31) scratch[THREAD / 32] = sum;
    BARRIER();
    UNROLL for (uint warp = 0; warp < THREADS / 32; warp++) sum += warp < THREAD / 32 ? scratch[warp] : 0;
    if (THREAD == THREADS - 1) scratch[THREADS - 1] = sum;
    BARRIER();
    return sum - value;
}
#else
DEVICE uint sum_below(uint value, LOCAL uint* scratch) {
    uint sum = value;
    BARRIER();
    scratch[THREAD] = sum;
    BARRIER();
    for (uint step = 1; step < THREADS; step *= 4) {
        for (uint i = 1; i < 4; i++)
            if (THREAD >= i * step) sum += scratch[THREAD - i * step];
        BARRIER();
        scratch[THREAD] = sum;
        BARRIER();
    }
    return sum - value;
}
#endif

// Replaces the BLOCK values from `start`, as far as `end`, by `carry` plus the sum of those before each.
// Returns `carry` plus the sum of all.
DEVICE uint scan_block(GLOBAL uint* values, uint start, uint end, uint carry, LOCAL uint* scratch) {
    const uint first = start + THREAD * RUN;
    uint run[RUN], sum = 0;
    UNROLL for (int i = 0; i < RUN; i++) sum += run[i] = first + i < end ? values[first + i] : 0;
    sum = carry + sum_below(sum, scratch);
    UNROLL for (int i = 0; i < RUN; i++) {
        if (first + i < end) values[first + i] = sum;
        sum += run[i];
    }
    return carry + scratch[THREADS - 1];
}

// How many of the RUN flags from `first` are not zero.
DEVICE uint count_run(GLOBAL const uint* flags, uint first, uint count) {
    uint set = 0;
    UNROLL for (int i = 0; i < RUN; i++) set += first + i < count && flags[first + i];
    return set;
}

// Tells a tape how many rows a compacting kernel has found. `starts` is the scan of its work-groups' counts.
DEVICE void record_total(GLOBAL const uint* starts, GLOBAL uint* extents, uint record) {
    if (extents && GROUP == 0 && THREAD == 0) extents[record] = starts[GROUP_COUNT];
}
