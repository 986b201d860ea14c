// Clearing, prefix sums and compaction of whole arrays.

#include "scan.h"

// `data` is aligned to 16 bytes, and holds `bytes`.
KERNEL(THREADS) clear(GLOBAL uint4* data, u64 bytes) {
    uint4 zeros;
    zeros.x = zeros.y = zeros.z = zeros.w = 0;
    FOR_EACH(i, bytes / 16) data[i] = zeros;
    FOR_EACH(i, bytes % 16) ((GLOBAL unsigned char*)data)[bytes - 1 - i] = 0;
}

// sums[group] = the sum of that work-group's `span` values.
KERNEL(THREADS) sum_spans(GLOBAL const uint* values, uint count, uint span, GLOBAL uint* sums) {
    SHARED uint scratch[THREADS];
    const uint start = GROUP * span, end = min(start + span, count);
    uint sum = 0;
    for (uint i = start + THREAD; i < end; i += THREADS) sum += values[i];
    sum_below(sum, scratch);
    if (THREAD == 0) sums[GROUP] = scratch[THREADS - 1];
}

// Replaces each value by the sum of those before it, and puts the total in values[count]. `span` is a
// multiple of BLOCK. `starts` holds the scanned sums of the spans, or is null if there is only one.
KERNEL(THREADS) scan_spans(GLOBAL uint* values, uint count, uint span, GLOBAL const uint* starts) {
    SHARED uint scratch[THREADS];
    const uint end = min((GROUP + 1) * span, count);
    uint carry = starts ? OPTIONAL(starts)[GROUP] : 0;
    for (uint block = GROUP * span; block < end; block += BLOCK) carry = scan_block(values, block, end, carry, scratch);
    if (THREAD == 0 && GROUP == GROUP_COUNT - 1) values[count] = carry;
}

// counts[group] = the flags in that BLOCK that are not zero.
KERNEL(THREADS) count_flags(GLOBAL const uint* flags, uint count, GLOBAL uint* counts) {
    SHARED uint scratch[THREADS];
    sum_below(count_run(flags, GROUP * BLOCK + THREAD * RUN, count), scratch);
    if (THREAD == 0) counts[GROUP] = scratch[THREADS - 1];
}

// Lists the positions of those flags, as far as there is room. `starts` is the scan of their counts. `places`
// may be null, or else gets each flag's place in that list, or -1.
KERNEL(THREADS) list_flags(GLOBAL const uint* flags, uint count, GLOBAL const uint* starts, EXTENTS_PARAMETERS(),
                           GLOBAL uint* positions, GLOBAL int* places) {
    SHARED uint scratch[THREADS];
    const uint first = GROUP * BLOCK + THREAD * RUN;
    uint next = starts[GROUP] + sum_below(count_run(flags, first, count), scratch);
    for (uint i = first; i < min(first + RUN, count); i++) {
        const bool is_listed = flags[i] && next < most_rows;
        if (places) places[i] = is_listed ? (int)next : -1;
        if (is_listed) positions[next++] = i;
    }
    record_total(starts, extents, record);
}
