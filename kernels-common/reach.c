// Marks the cells of an output grid that some input row reaches.
//
// The window's rule is the reverse of the layer's, so what a row "reads" here is a cell that reads it.

// The input's coords and size, then the output's grid and size. That grid numbers the cells, but on a tape only
// the part of it that the record names exists.
#define REACH_PARAMETERS \
    GLOBAL const int* RESTRICT coords, EXTENTS_PARAMETERS(const), GRID_PARAMETERS, uint room, GLOBAL const uint* records, uint own
#define LIMITS(name) \
    uint name[1 + AXES]; \
    UNROLL for (int i = 0; i <= AXES; i++) name[i] = records ? records[own + 1 + i] : grid[i]

DEVICE u64 cell_reached(Site site, int offset, const uint* grid, const uint* limits) {
    Site reached;
    return site_read(site, offset, &reached) && is_inside(reached, limits) ? number_of(reached, grid) : NO_CELL;
}

// For grids that a bitmap can cover.
KERNEL(THREADS) mark_cells(REACH_PARAMETERS, GLOBAL uint* bitmap) {
    GRID(grid);
    LIMITS(limits);
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row);
        // Cells that follow each other mostly share a word, and then one atomic.
        uint word = 0, bits = 0;
        FOR_EACH_OFFSET(offset) {
            const u64 cell = cell_reached(site, offset, grid, limits);
            if (cell == NO_CELL) continue;
            if (bits && word != (uint)cell / 32) atomic_or(&bitmap[word], bits), bits = 0;
            word = (uint)cell / 32, bits |= 1u << (uint)cell % 32;
        }
        if (bits) atomic_or(&bitmap[word], bits);
    }
}

// For larger grids: `fanout` cells for each row, filled up with NO_CELL.
KERNEL(THREADS) list_candidates(REACH_PARAMETERS, uint fanout, GLOBAL u64* cells) {
    GRID(grid);
    LIMITS(limits);
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, most_rows) {
        uint listed = 0;
        for (int offset = 0; offset < OFFSETS && row < rows; offset++) {
            const u64 cell = cell_reached(load_site(coords, (uint)row), offset, grid, limits);
            if (cell != NO_CELL) cells[row * fanout + listed++] = cell;
        }
        while (listed < fanout) cells[row * fanout + listed++] = NO_CELL;
    }
}
