// Orders rows by a 32-bit key, to within a bucket of a few rows, in four short launches.
//
// A sorted sample of the keys cuts their range into intervals, and each of those is cut into FINE equal
// buckets. A key that fills whole intervals deals its rows over their buckets, so that no counter is crowded.
// A tile spans many buckets, so order within one would gain little. That order varies from run to run; no result
// depends on it, because a row's sum takes its offsets in the same order in any tile.
//
// `samples` is a power of two from THREADS to MAX_SAMPLES.

#include "scan.h"

#define FINE (1 << FINE_BITS)
#define SCANNED (SCANNED_BY_THREAD * THREADS) // the buckets that one work-group scans

// Sorts the sample by counting each key's predecessors, and clears the buckets' sizes. `splitters` gets the keys,
// and after them, for each, how many before it are equal.
KERNEL(THREADS) choose_splitters(GLOBAL const uint* RESTRICT keys, EXTENTS_PARAMETERS(const), uint samples,
                                 GLOBAL uint* RESTRICT splitters, GLOBAL uint* RESTRICT sizes) {
    SHARED uint sample[MAX_SAMPLES];
    SHARED uint counts[RANKED];
    const uint rows = LIVE_ROWS;
    // Samples come in fours, which cost one access each.
    UNROLL for (uint i = 0; i < MAX_SAMPLES; i += THREADS) {
        const uint row = (uint)((u64)(i + THREAD / 4 * 4) * rows >> (31 - clz(samples))) + THREAD % 4;
        sample[i + THREAD] = i < samples && row < rows ? keys[row] : 0;
    }
    if (THREAD < RANKED) counts[THREAD] = 0;
    FOR_EACH(i, samples * FINE) sizes[i] = 0;
    BARRIER();

    const uint own = GROUP * RANKED + THREAD % RANKED, key = sample[own];
    // The lesser keys are counted in the low half, and the equal ones that come first in the high half.
    uint count = 0;
    UNROLL_BY_16 for (uint i = THREAD / RANKED; i < samples; i += THREADS / RANKED)
        count += sample[i] < key ? 1 : sample[i] == key && i < own ? 1 << 16 : 0;
    atomic_add(&counts[THREAD % RANKED], count);
    BARRIER();
    const uint ties = counts[THREAD % RANKED] >> 16, rank = counts[THREAD % RANKED] % (1 << 16) + ties;
    if (THREAD < RANKED) splitters[rank] = key, splitters[samples + rank] = ties;
}

// A binary search takes strides of powers of two, which would all fall in one bank.
#define SKEWED(i) ((i) + (i) / 32)

// Replaces each key by its bucket, and gives its row a place in that bucket. There is one thread for each row.
KERNEL(THREADS) fill_buckets(GLOBAL uint* RESTRICT keys, EXTENTS_PARAMETERS(const), uint samples,
                             GLOBAL const uint* RESTRICT splitters, GLOBAL uint* RESTRICT sizes,
                             GLOBAL uint* RESTRICT places) {
    SHARED uint starts[SKEWED(MAX_SAMPLES)];
    const uint rows = LIVE_ROWS, row = GROUP * THREADS + THREAD, key = row < rows ? keys[row] : 0;
    for (uint i = 4 * THREAD; i < samples; i += 4 * THREADS) {
        const uint4 four = *(GLOBAL const uint4*)(splitters + i);
        LOCAL uint* to = starts + SKEWED(i);
        to[0] = i ? four.x : 0, to[1] = four.y, to[2] = four.z, to[3] = four.w;
    }
    BARRIER();
    if (row >= rows) return;
    uint interval = 0;
    for (uint step = samples / 2; step; step /= 2)
        if (starts[SKEWED(interval + step)] <= key) interval += step;
    const uint low = starts[SKEWED(interval)],
               width = (interval + 1 < samples ? starts[SKEWED(interval + 1)] - 1 : ~0u) - low;
    uint bucket = interval * FINE + ((key - low) >> (32 - FINE_BITS - clz(width | (FINE - 1))));
    if (key == low) bucket -= mul_hi(scramble(row / 32), splitters[samples + interval] * FINE);
    keys[row] = bucket;
    places[row] = atomic_add(&sizes[bucket], 1u);
}

// Scans the sizes within each block of SCANNED buckets, and writes that block's total.
KERNEL(THREADS) scan_buckets(GLOBAL uint4* RESTRICT sizes, GLOBAL uint* RESTRICT totals) {
    SHARED uint scratch[THREADS];
    const uint4 four = sizes[GROUP * THREADS + THREAD];
    uint4 starts;
    starts.x = sum_below(four.x + four.y + four.z + four.w, scratch);
    starts.y = starts.x + four.x, starts.z = starts.y + four.y, starts.w = starts.z + four.z;
    sizes[GROUP * THREADS + THREAD] = starts;
    if (THREAD == 0) totals[GROUP] = scratch[THREADS - 1];
}

// Lists the rows bucket by bucket, each with its value. There is one thread for each row, and at most one block for
// each thread.
KERNEL(THREADS) list_buckets(GLOBAL const uint* RESTRICT bucket_of, EXTENTS_PARAMETERS(const), uint blocks,
                             GLOBAL const uint* RESTRICT starts, GLOBAL const uint* RESTRICT totals,
                             GLOBAL const uint* RESTRICT places, GLOBAL const uint* RESTRICT values,
                             GLOBAL uint2* RESTRICT sorted) {
    SHARED uint scratch[THREADS], block_starts[THREADS];
    const uint rows = LIVE_ROWS, row = GROUP * THREADS + THREAD, total = THREAD < blocks ? totals[THREAD] : 0;
    uint bucket = 0, place = 0;
    uint2 item;
    item.x = row, item.y = 0;
    if (row < rows) bucket = bucket_of[row], place = places[row], item.y = values[row];
    const uint start = starts[bucket];
    block_starts[THREAD] = sum_below(total, scratch);
    BARRIER();
    if (row < rows) sorted[block_starts[bucket / SCANNED] + start + place] = item;
}
