// Orders rows by a 32-bit key, to within a bucket of a few rows, in four short launches.
//
// A sorted sample of the keys cuts their range into intervals, and each of those is cut into FINE equal
// buckets. A tile spans many buckets, so order within one would gain little. That order varies from run to
// run; no result depends on it, because a row's sum takes its offsets in the same order in any tile.
//
// `samples` is a power of two from THREADS to MAX_SAMPLES.

#define MAX_SAMPLES 2048
#define FINE_BITS 6
#define FINE (1 << FINE_BITS)
#define MAX_BLOCKS (MAX_SAMPLES * FINE / BLOCK)
#define RANKED 8  // the samples that one work-group ranks

// Sorts the sample by counting each key's predecessors, and clears the buckets' sizes.
KERNEL(THREADS) choose_splitters(GLOBAL const uint* RESTRICT keys, EXTENTS_PARAMETERS(const), uint samples,
                                 GLOBAL uint* RESTRICT splitters, GLOBAL uint* RESTRICT sizes) {
    SHARED uint sample[MAX_SAMPLES];
    SHARED uint ranks[RANKED];
    const uint rows = LIVE_ROWS;
    UNROLL for (uint i = 0; i < MAX_SAMPLES; i += THREADS)
        sample[i + THREAD] = i < samples ? keys[(u64)(i + THREAD) * rows >> (31 - clz(samples))] : 0;
    if (THREAD < RANKED) ranks[THREAD] = 0;
    FOR_EACH(i, samples * FINE) sizes[i] = 0;
    BARRIER();

    const uint own = GROUP * RANKED + THREAD % RANKED, key = sample[own];
    uint rank = 0;
    _Pragma("unroll 16") for (uint i = THREAD / RANKED; i < samples; i += THREADS / RANKED)
        rank += ((u64)sample[i] << 32 | i) < ((u64)key << 32 | own);
    atomic_add(&ranks[THREAD % RANKED], rank);
    BARRIER();
    if (THREAD < RANKED) splitters[ranks[THREAD]] = key;
}

// A binary search takes strides of powers of two, which would all fall in one bank.
#define SKEWED(i) ((i) + (i) / 32)

// Replaces each key by its bucket, and gives its row a place in that bucket. There is one thread for each row.
KERNEL(THREADS) fill_buckets(GLOBAL uint* RESTRICT keys, EXTENTS_PARAMETERS(const), uint samples,
                             GLOBAL const uint* RESTRICT splitters, GLOBAL uint* RESTRICT sizes, GLOBAL uint* RESTRICT places) {
    SHARED uint starts[SKEWED(MAX_SAMPLES)];
    const uint rows = LIVE_ROWS, row = GROUP * THREADS + THREAD, key = row < rows ? keys[row] : 0;
    UNROLL for (uint i = 0; i < MAX_SAMPLES; i += THREADS)
        starts[SKEWED(i + THREAD)] = i < samples && i + THREAD ? splitters[i + THREAD] : 0;
    BARRIER();
    if (row >= rows) return;
    uint interval = 0;
    for (uint step = samples / 2; step; step /= 2)
        if (starts[SKEWED(interval + step)] <= key) interval += step;
    const uint low = starts[SKEWED(interval)], width = (interval + 1 < samples ? starts[SKEWED(interval + 1)] - 1 : ~0u) - low;
    const uint bucket = interval * FINE + ((key - low) >> (32 - FINE_BITS - clz(width | (FINE - 1))));
    keys[row] = bucket;
    places[row] = atomic_add(&sizes[bucket], 1u);
}

// Scans the sizes within each BLOCK of buckets, and writes that block's total.
KERNEL(THREADS) scan_buckets(GLOBAL uint* RESTRICT sizes, GLOBAL uint* RESTRICT totals) {
    SHARED uint scratch[THREADS];
    const uint total = scan_block(sizes, GROUP * BLOCK, (GROUP + 1) * BLOCK, 0, scratch);
    if (THREAD == 0) totals[GROUP] = total;
}

// Lists the rows bucket by bucket, then -1 to the end of the last work-group. There is one thread for each row.
KERNEL(THREADS) list_buckets(GLOBAL const uint* RESTRICT bucket_of, EXTENTS_PARAMETERS(const), uint blocks,
                             GLOBAL const uint* RESTRICT starts, GLOBAL const uint* RESTRICT totals,
                             GLOBAL const uint* RESTRICT places, GLOBAL int* RESTRICT order) {
    SHARED uint sizes[MAX_BLOCKS], block_starts[MAX_BLOCKS];
    const uint rows = LIVE_ROWS, row = GROUP * THREADS + THREAD;
    const uint bucket = row < rows ? bucket_of[row] : 0, place = row < rows ? places[row] : 0;
    if (THREAD < blocks) sizes[THREAD] = totals[THREAD];
    const uint start = starts[bucket];
    BARRIER();
    if (THREAD < blocks) {
        uint sum = 0;
        _Pragma("unroll 8") for (uint i = 0; i < blocks; i++) sum += i < THREAD ? sizes[i] : 0;
        block_starts[THREAD] = sum;
    }
    BARRIER();
    if (row < rows) order[block_starts[bucket / BLOCK] + start + place] = (int)row;
    else order[row] = -1;
}
