// Turns a set of cells into coords in ascending order, from a bitmap or from a sorted list.

// counts[group] = the bits in that work-group's THREADS words.
KERNEL(THREADS) count_bits(GLOBAL const uint* bitmap, uint words, GLOBAL uint* counts) {
    SHARED uint scratch[THREADS];
    const uint word = GROUP * THREADS + THREAD;
    sum_below(word < words ? popcount(bitmap[word]) : 0, scratch);
    if (THREAD == 0) counts[GROUP] = scratch[THREADS - 1];
}

// A decoding kernel writes the coords that there is room for. `starts` is the scan of its work-groups' counts.
#define DECODE_PARAMETERS GLOBAL const uint* starts, GRID_PARAMETERS, EXTENTS_PARAMETERS(), GLOBAL int* coords

DEVICE void record_total(GLOBAL const uint* starts, GLOBAL uint* extents, uint record) {
    if (extents && GROUP == 0 && THREAD == 0) extents[record] = starts[GROUP_COUNT];
}

// `site_of` for a bitmap's cells, which 32 bits can number.
DEVICE Site site_of_small(uint cell, const uint* grid) {
    Site site;
    UNROLL for (int i = AXES; i > 0; i--) site.at[i] = (int)(cell % grid[i]), cell /= grid[i];
    site.at[0] = (int)cell;
    return site;
}

KERNEL(THREADS) decode_bits(GLOBAL const uint* bitmap, uint words, DECODE_PARAMETERS) {
    SHARED uint scratch[THREADS];
    GRID(grid);
    const uint word = GROUP * THREADS + THREAD;
    uint bits = word < words ? bitmap[word] : 0;
    uint row = starts[GROUP] + sum_below(popcount(bits), scratch);
    // Most cells follow the one before along the last axis, which spares the divisions.
    Site site = {{0}};
    site.at[AXES] = (int)grid[AXES];
    for (uint last = 0; bits && row < most_rows; bits &= bits - 1) {
        const uint bit = lowest_bit(bits), position = (uint)site.at[AXES] + bit - last;
        if (position < grid[AXES]) site.at[AXES] = (int)position;
        else site = site_of_small(word * 32 + bit, grid);
        store_site(coords, row++, site);
        last = bit;
    }
    record_total(starts, extents, record);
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
