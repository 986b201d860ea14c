// Marks the cells of an output grid that some input row reaches.
//
// The window's rule is the reverse of the layer's, so what a row "reads" here is a cell that reads it.

DEVICE u64 cell_reached(Site site, int offset, const uint* grid) {
    Site reached;
    return site_read(site, offset, &reached) ? cell_of(reached, grid) : NO_CELL;
}

// For grids that a bitmap can cover.
KERNEL(THREADS) mark_cells(GLOBAL const int* RESTRICT coords, uint rows, GRID_PARAMETERS, GLOBAL uint* bitmap) {
    GRID(grid);
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row);
        FOR_EACH_OFFSET(offset) {
            const u64 cell = cell_reached(site, offset, grid);
            if (cell != NO_CELL) atomic_or(&bitmap[cell / 32], 1u << cell % 32);
        }
    }
}

// For larger grids: `fanout` cells for each row, filled up with NO_CELL.
KERNEL(THREADS) list_candidates(GLOBAL const int* RESTRICT coords, uint rows, GRID_PARAMETERS, uint fanout, GLOBAL u64* cells) {
    GRID(grid);
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row);
        uint listed = 0;
        for (int offset = 0; offset < OFFSETS; offset++) {
            const u64 cell = cell_reached(site, offset, grid);
            if (cell != NO_CELL) cells[row * fanout + listed++] = cell;
        }
        while (listed < fanout) cells[row * fanout + listed++] = NO_CELL;
    }
}
