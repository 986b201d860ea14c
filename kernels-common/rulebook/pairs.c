// Compacts a map in row order into (source, target) pairs, offset by offset.
//
// A work-group takes one BLOCK of one offset's row of the table; an offset has `blocks` of them.

#include "../primitives/scan.h"

// Loads the thread's RUN of sources, and returns how many are present.
DEVICE uint load_run(GLOBAL const int* sources, uint pitch, uint blocks, int* run) {
    const uint first = GROUP % blocks * BLOCK + THREAD * RUN;
    uint present = 0;
    UNROLL for (int i = 0; i < RUN; i += 4) {
        int4 four;
        four.x = four.y = four.z = four.w = -1;
        if (first < pitch) four = *(GLOBAL const int4*)(sources + (u64)(GROUP / blocks) * pitch + first + i);
        run[i] = four.x, run[i + 1] = four.y, run[i + 2] = four.z, run[i + 3] = four.w;
    }
    UNROLL for (int i = 0; i < RUN; i++) present += run[i] >= 0;
    return present;
}

KERNEL(THREADS) count_pairs(GLOBAL const int* sources, uint pitch, uint blocks, GLOBAL uint* counts) {
    SHARED uint scratch[THREADS];
    int run[RUN];
    sum_below(load_run(sources, pitch, blocks, run), scratch);
    if (THREAD == 0) counts[GROUP] = scratch[THREADS - 1];
}

// `starts` is the scan of those counts. The pairs pass through shared memory, so that they are stored side by side.
KERNEL(THREADS) list_pairs(GLOBAL const int* sources, uint pitch, uint blocks, GLOBAL const uint* starts,
                           GLOBAL int2* pairs) {
    SHARED uint scratch[THREADS];
    SHARED int2 listed[BLOCK];
    const uint start = starts[GROUP], count = starts[GROUP + 1] - start;
    int run[RUN];
    uint next = sum_below(load_run(sources, pitch, blocks, run), scratch);
    UNROLL for (int i = 0; i < RUN; i++) {
        int2 pair;
        pair.x = run[i], pair.y = (int)(GROUP % blocks * BLOCK + THREAD * RUN + i);
        if (pair.x >= 0) listed[next++] = pair;
    }
    BARRIER();
    for (uint i = THREAD; i < count; i += THREADS) pairs[start + i] = listed[i];
}
