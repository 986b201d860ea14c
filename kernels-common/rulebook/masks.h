// The masks that convolution.h describes, for kernels with one thread for each slot.

#pragma once

#include "../dialect/common.h"

// The slots that share a mask.
#define MASKED 32

// Sets `used` to one word of the masks of a work-group's slots, and stores it.
DEVICE void store_masks(GLOBAL uint* masks, uint pitch, int word, uint offsets, LOCAL uint* used) {
    if (THREAD < THREADS / MASKED) used[THREAD] = 0;
    BARRIER();
    if (offsets) atomic_or(&used[THREAD / MASKED], offsets);
    BARRIER();
    if (THREAD < THREADS / MASKED)
        masks[(u64)word * (pitch / MASKED) + GROUP * (THREADS / MASKED) + THREAD] = used[THREAD];
}
