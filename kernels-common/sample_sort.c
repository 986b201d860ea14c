// Orders rows by a 32-bit key, to within a bucket, in three launches.
//
// A sorted sample of the keys splits them into buckets of a few dozen rows. A tile spans several buckets,
// so order within one would gain little. That order varies from run to run; no result depends on it,
// because a row's sum takes its offsets in the same order in whichever tile it lies.
//
// `buckets` is a power of two from THREADS to MAX_BUCKETS.

#define MAX_BUCKETS 4096
#define RANKED 32  // the samples that one work-group ranks

// Sorts the sample by counting each key's predecessors, and clears the buckets' sizes.
KERNEL(THREADS) choose_splitters(GLOBAL const uint* keys, uint rows, uint buckets, GLOBAL uint* splitters, GLOBAL uint* sizes) {
    SHARED uint sample[MAX_BUCKETS];
    SHARED uint ranks[RANKED];
    const uint shift = 31 - clz(buckets);
    _Pragma("unroll 8") for (uint i = THREAD; i < buckets; i += THREADS) sample[i] = keys[(u64)i * rows >> shift];
    if (THREAD < RANKED) ranks[THREAD] = 0;
    BARRIER();

    const uint own = GROUP * RANKED + THREAD % RANKED, key = sample[own];
    const uint share = buckets / (THREADS / RANKED), first = THREAD / RANKED * share;
    uint rank = 0;
    _Pragma("unroll 8") for (uint i = first; i < first + share; i++)
        rank += ((u64)sample[i] << 32 | i) < ((u64)key << 32 | own);
    atomic_add(&ranks[THREAD % RANKED], rank);
    BARRIER();
    if (THREAD < RANKED) splitters[ranks[THREAD]] = key, sizes[own] = 0;
}

// Replaces each key by its bucket, and gives its row a place in that bucket.
KERNEL(THREADS) fill_buckets(GLOBAL uint* keys, uint rows, uint buckets, GLOBAL const uint* RESTRICT splitters,
                             GLOBAL uint* sizes, GLOBAL uint* places) {
    FOR_EACH(row, rows) {
        const uint key = keys[row];
        uint bucket = 0;
        for (uint step = buckets / 2; step; step /= 2)
            if (splitters[bucket + step - 1] < key) bucket += step;
        keys[row] = bucket;
        places[row] = atomic_add(&sizes[bucket], 1u);
    }
}

// Lists the rows bucket by bucket, then -1 up to `pitch`.
KERNEL(THREADS) list_buckets(GLOBAL const uint* RESTRICT bucket_of, uint rows, uint buckets, GLOBAL const uint* sizes,
                             GLOBAL const uint* RESTRICT places, uint pitch, GLOBAL int* RESTRICT order) {
    SHARED uint starts[MAX_BUCKETS];
    SHARED uint scratch[THREADS];
    for (uint i = THREAD; i < buckets; i += THREADS) starts[i] = sizes[i];
    BARRIER();
    const uint share = buckets / THREADS, first = THREAD * share;
    uint sum = 0;
    for (uint i = first; i < first + share; i++) sum += starts[i];
    sum = sum_below(sum, scratch);
    for (uint i = first; i < first + share; i++) {
        const uint size = starts[i];
        starts[i] = sum;
        sum += size;
    }
    BARRIER();
    FOR_EACH(row, rows) order[starts[bucket_of[row]] + places[row]] = (int)row;
    FOR_EACH(i, pitch - rows) order[rows + i] = -1;
}
