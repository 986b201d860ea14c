// Marks the cells of an output grid that some input row reaches.
//
// The window's rule is the reverse of the layer's, so what a row "reads" here is a cell that reads it.

#include "../rulebook/window.h"

// The input's coords and size, then the output's grid and size. That grid numbers the cells, but on a tape only
// the part of it that the record names exists.
#define REACH_PARAMETERS \
    GLOBAL const int* RESTRICT coords, EXTENTS_PARAMETERS(const), GRID_PARAMETERS, uint room, \
        GLOBAL const uint *records, uint own
#define LIMITS(name) \
    uint name[1 + AXES]; \
    UNROLL for (int i = 0; i <= AXES; i++) name[i] = records ? OPTIONAL(records)[own + 1 + i] : grid[i]

// Sets `cell` to the one that a site reaches through an offset, and returns whether there is one.
DEVICE bool reaches(Site site, Taps taps, const uint* grid, const uint* limits, u64* cell) {
    Site reached;
    const bool exists = site_read(site, taps, &reached);
    *cell = number_of(reached, grid);
    return exists & is_inside(reached, limits);
}

// Neighbouring rows mark the same words, and atomics on one word take turns. So a work-group gathers bits in a
// direct-mapped cache, whose tags are 1 + a word's number.
#define CACHE_BITS 9
#define CACHED (1 << CACHE_BITS)

DEVICE void mark(GLOBAL uint* bitmap, LOCAL uint* tags, LOCAL uint* cache, uint word, uint bits) {
    const uint line = word * 0x9E3779B1u >> (32 - CACHE_BITS), tag = atomic_cmpxchg(&tags[line], 0u, word + 1);
    if (tag == 0 || tag == word + 1) atomic_or(&cache[line], bits);
    else atomic_or(&bitmap[word], bits);
}

// For grids that a bitmap can cover. There is one thread for each row.
KERNEL(THREADS) mark_cells(REACH_PARAMETERS, GLOBAL uint* bitmap) {
    SHARED uint tags[CACHED], cache[CACHED];
    GRID(grid);
    LIMITS(limits);
    for (uint line = THREAD; line < CACHED; line += THREADS) tags[line] = cache[line] = 0;
    BARRIER();
    const uint row = GROUP * THREADS + THREAD;
    if (row < LIVE_ROWS) {
        const Site site = load_site(coords, row);
        // Cells that follow each other mostly share a word.
        uint word = 0, bits = 0;
        FOR_EACH_BATCH(first) UNROLL for (int i = 0; i < BATCH; i++) {
            u64 cell;
            if (!reaches(site, taps_of(first, i), grid, limits, &cell)) continue;
            if (bits && word != (uint)cell / 32) mark(bitmap, tags, cache, word, bits), bits = 0;
            word = (uint)cell / 32, bits |= 1u << (uint)cell % 32;
        }
        if (bits) mark(bitmap, tags, cache, word, bits);
    }
    BARRIER();
    for (uint line = THREAD; line < CACHED; line += THREADS)
        if (tags[line]) atomic_or(&bitmap[tags[line] - 1], cache[line]);
}

// For larger grids: `fanout` cells for each row, filled up with NO_CELL, from cells[start] on.
KERNEL(THREADS) list_candidates(REACH_PARAMETERS, uint fanout, uint start, GLOBAL u64* cells) {
    cells += start;
    GRID(grid);
    LIMITS(limits);
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, most_rows) {
        uint listed = 0;
        if (row < rows) {
            const Site site = load_site(coords, (uint)row);
            FOR_EACH_BATCH(first) for (int i = 0; i < BATCH; i++) {
                u64 cell;
                if (reaches(site, taps_of(first, i), grid, limits, &cell)) cells[row * fanout + listed++] = cell;
            }
        }
        while (listed < fanout) cells[row * fanout + listed++] = NO_CELL;
    }
}

// Sets each of `ends`, which start at zero, to the greatest position on its axis with the sign bit flipped.
KERNEL(THREADS) find_ends(GLOBAL const int* RESTRICT coords, EXTENTS_PARAMETERS(const), GLOBAL uint* ends) {
    SHARED uint shared_ends[AXES];
    uint own[AXES] = {0};
    const uint rows = LIVE_ROWS;
    if (THREAD < AXES) shared_ends[THREAD] = 0;
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row);
        UNROLL for (int axis = 0; axis < AXES; axis++)
            own[axis] = max(own[axis], (uint)site.at[1 + axis] ^ 0x80000000u);
    }
    BARRIER();
    UNROLL for (int axis = 0; axis < AXES; axis++) atomic_max(&shared_ends[axis], own[axis]);
    BARRIER();
    if (THREAD < AXES) atomic_max(&ends[THREAD], shared_ends[THREAD]);
}

// Whether a strided layer would make this cell of the grid from zero to `ends`.
DEVICE bool is_within(Site cell, GLOBAL const uint* ends) {
    bool inside = true;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const i64 at = cell.at[1 + axis], span = (i64)(ON_AXIS(KERNEL, axis) - 1) * ON_AXIS(DILATION, axis);
        const i64 end = (i64)(int)(OPTIONAL(ends)[axis] ^ 0x80000000u) + 2 * (i64)ON_AXIS(PADDING, axis);
        inside &= at >= 0 && at * ON_AXIS(STRIDE, axis) + span <= end;
    }
    return inside;
}

// For lattices and for listed offsets: `fanout` candidates for each row, from number `start` on. One that is unused has
// a batch index of -1, and `exists` tells it from a cell that has that too. Any `ends` trim the cells.
KERNEL(THREADS) spread_rows(GLOBAL const int* RESTRICT coords, EXTENTS_PARAMETERS(const),
                            GLOBAL const u64* RESTRICT list, GLOBAL const uint* RESTRICT ends, uint fanout, uint start,
                            GLOBAL int* RESTRICT candidates, GLOBAL uint* RESTRICT exists) {
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, most_rows) {
        const uint end = start + ((uint)row + 1) * fanout;
        uint next = end - fanout;
        Site site = load_site(coords, (uint)row), reached;
        if (row < rows) {
            FOR_EACH_BATCH(first) for (int i = 0; i < BATCH; i++) {
                const Taps taps = LISTED ? unpack_taps(list[first + i]) : taps_of(first, i);
                if (site_read(site, taps, &reached) && (!ends || is_within(reached, ends)))
                    store_site(candidates, next, reached), exists[next++] = 1;
            }
        }
        for (site.at[0] = -1; next < end; next++) store_site(candidates, next, site), exists[next] = 0;
    }
}
