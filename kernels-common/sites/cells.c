// Turns a set of cells into coords in ascending order, from a bitmap or from a sorted list.

#include "../primitives/scan.h"
#include "site.h"

// counts[group] = the bits in that work-group's THREADS words.
KERNEL(THREADS) count_bits(GLOBAL const uint* bitmap, uint words, GLOBAL uint* counts) {
    SHARED uint scratch[THREADS];
    const uint word = GROUP * THREADS + THREAD;
    sum_below(word < words ? popcount(bitmap[word]) : 0, scratch);
    if (THREAD == 0) counts[GROUP] = scratch[THREADS - 1];
}

// A decoding kernel writes the coords that there is room for. `starts` is the scan of its work-groups' counts.
#define DECODE_PARAMETERS GLOBAL const uint *starts, GRID_PARAMETERS, EXTENTS_PARAMETERS(), GLOBAL int *coords

// A work-group lists its cells in shared memory first, so that neighbouring threads store neighbouring rows.
KERNEL(THREADS) decode_bits(GLOBAL const uint* bitmap, uint words, DECODE_PARAMETERS) {
    SHARED uint scratch[THREADS];
    SHARED ushort found[32 * THREADS];
    GRID(grid);
    record_total(starts, extents, record);
    const uint word = GROUP * THREADS + THREAD, start = starts[GROUP], end = min(starts[GROUP + 1], most_rows);
    uint bits = word < words ? bitmap[word] : 0;
    for (uint next = sum_below(popcount(bits), scratch); bits; bits &= bits - 1)
        found[next++] = (ushort)(32 * THREAD + lowest_bit(bits));
    BARRIER();
    UNROLL_BY_2 for (uint row = start + THREAD; row < end; row += THREADS)
        store_site(coords, row, site_of(GROUP * 32 * THREADS + found[row - start], grid));
}

KERNEL(THREADS) flag_new_cells(GLOBAL const u64* cells, uint count, GLOBAL uint* flags) {
    FOR_EACH(i, count) flags[i] = cells[i] != NO_CELL && (i == 0 || cells[i] != cells[i - 1]);
}

KERNEL(THREADS) decode_list(GLOBAL const u64* cells, GLOBAL const uint* flags, uint count, DECODE_PARAMETERS) {
    SHARED uint scratch[THREADS];
    GRID(grid);
    const uint first = GROUP * BLOCK + THREAD * RUN;
    uint row = starts[GROUP] + sum_below(count_run(flags, first, count), scratch);
    for (uint i = first; i < min(first + RUN, count) && row < most_rows; i++)
        if (flags[i]) store_site(coords, row++, site_of(cells[i], grid));
    record_total(starts, extents, record);
}
