// Compacts a map in row order into (source, target) pairs, offset by offset.
//
// A work-group takes one BLOCK of one offset's row of the table; an offset has `blocks` of them.

#include "../primitives/scan.h"

// Loads the thread's RUN of sources, and returns how many are present.
DEVICE uint load_run(GLOBAL const int* sources, uint pitch, uint blocks, int* run) {
    const uint first = GROUP % blocks * BLOCK + THREAD * RUN;
    uint present = 0;
    UNROLL for (int i = 0; i < RUN; i++) {
        run[i] = first < pitch ? sources[(u64)(GROUP / blocks) * pitch + first + i] : -1;
        present += run[i] >= 0;
    }
    return present;
}

KERNEL(THREADS) count_pairs(GLOBAL const int* sources, uint pitch, uint blocks, GLOBAL uint* counts) {
    SHARED uint scratch[THREADS];
    int run[RUN];
    sum_below(load_run(sources, pitch, blocks, run), scratch);
    if (THREAD == 0) counts[GROUP] = scratch[THREADS - 1];
}

// `starts` is the scan of those counts.
KERNEL(THREADS) list_pairs(GLOBAL const int* sources, uint pitch, uint blocks, GLOBAL const uint* starts,
                           GLOBAL int2* pairs) {
    SHARED uint scratch[THREADS];
    int run[RUN];
    uint next = starts[GROUP] + sum_below(load_run(sources, pitch, blocks, run), scratch);
    UNROLL for (int i = 0; i < RUN; i++) {
        int2 pair;
        pair.x = run[i], pair.y = (int)(GROUP % blocks * BLOCK + THREAD * RUN + i);
        if (pair.x >= 0) pairs[next++] = pair;
    }
}
