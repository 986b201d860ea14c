// Turns a set of cells into coords in ascending order, from a bitmap or from a sorted list.

// counts[group] = the bits in that work-group's THREADS words.
KERNEL(THREADS) count_bits(GLOBAL const uint* bitmap, uint words, GLOBAL uint* counts) {
    SHARED uint scratch[THREADS];
    const uint word = GROUP * THREADS + THREAD;
    sum_below(word < words ? popcount(bitmap[word]) : 0, scratch);
    if (THREAD == 0) counts[GROUP] = scratch[THREADS - 1];
}

// `starts` is the scan of those counts.
KERNEL(THREADS) decode_bits(GLOBAL const uint* bitmap, uint words, GLOBAL const uint* starts, GRID_PARAMETERS, GLOBAL int* coords) {
    SHARED uint scratch[THREADS];
    GRID(grid);
    const uint word = GROUP * THREADS + THREAD;
    uint bits = word < words ? bitmap[word] : 0;
    uint row = starts[GROUP] + sum_below(popcount(bits), scratch);
    for (; bits; bits &= bits - 1) store_site(coords, row++, site_of(word * 32 + lowest_bit(bits), grid));
}

KERNEL(THREADS) flag_new_cells(GLOBAL const u64* cells, uint count, GLOBAL uint* flags) {
    FOR_EACH(i, count) flags[i] = cells[i] != NO_CELL && (i == 0 || cells[i] != cells[i - 1]);
}

KERNEL(THREADS) decode_cells(GLOBAL const u64* cells, GLOBAL const uint* positions, uint rows, GRID_PARAMETERS, GLOBAL int* coords) {
    GRID(grid);
    FOR_EACH(row, rows) store_site(coords, (uint)row, site_of(cells[positions[row]], grid));
}
