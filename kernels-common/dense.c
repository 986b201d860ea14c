// Moves features between their rows and a dense tensor, with one thread for each element of a row.

#define DENSE_PARAMETERS GLOBAL const int* coords, GLOBAL const int* links, GRID_PARAMETERS, uint columns, uint channels_first, u64 count

// Where element `i` of the rows lies in the dense tensor, or NO_CELL if its row is left out.
DEVICE u64 dense_position(GLOBAL const int* coords, GLOBAL const int* links, const uint* grid, uint columns,
                          uint channels_first, u64 i) {
    const uint row = (uint)(i / columns);
    const Site site = load_site(coords, row);
    const u64 cell = cell_of(site, grid), volume = (u64)grid[1] * grid[2] * grid[3] * grid[4];
    if (cell == NO_CELL || !is_lowest(links, (int)row)) return NO_CELL;
    return channels_first ? cell + ((u64)site.at[0] * (columns - 1) + i % columns) * volume : cell * columns + i % columns;
}

// `dense` is zero at first.
KERNEL(THREADS) densify(DENSE_PARAMETERS, GLOBAL const Element* input, GLOBAL Element* dense) {
    GRID(grid);
    FOR_EACH(i, count) {
        const u64 at = dense_position(coords, links, grid, columns, channels_first, i);
        if (at != NO_CELL) dense[at] = input[i];
    }
}

KERNEL(THREADS) densify_gradient(DENSE_PARAMETERS, GLOBAL Element* gradient, GLOBAL const Element* dense) {
    GRID(grid);
    FOR_EACH(i, count) {
        const u64 at = dense_position(coords, links, grid, columns, channels_first, i);
        gradient[i] = at != NO_CELL ? dense[at] : 0;
    }
}
