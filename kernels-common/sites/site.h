// Rows of coords with AXES spatial axes, and the grid that holds them.

#pragma once

#include "../dialect/common.h"

// The batch index, then the position on each axis.
typedef struct {
    int at[1 + AXES];
} Site;

// Coords are aligned to 16 bytes.
DEVICE Site load_site(GLOBAL const int* coords, uint row) {
    Site site;
#if AXES == 3
    const int4 four = ((GLOBAL const int4*)coords)[row];
    site.at[0] = four.x, site.at[1] = four.y, site.at[2] = four.z, site.at[3] = four.w;
#else
    UNROLL for (int i = 0; i <= AXES; i++) site.at[i] = coords[(u64)row * (1 + AXES) + i];
#endif
    return site;
}

DEVICE void store_site(GLOBAL int* coords, uint row, Site site) {
#if AXES == 3
    int4 four;
    four.x = site.at[0], four.y = site.at[1], four.z = site.at[2], four.w = site.at[3];
    ((GLOBAL int4*)coords)[row] = four;
#else
    UNROLL for (int i = 0; i <= AXES; i++) coords[(u64)row * (1 + AXES) + i] = site.at[i];
#endif
}

// The batch size, then the extent of each axis.
#define GRID_PARAMETERS uint batch, uint extent0, uint extent1, uint extent2, uint extent3
#define GRID(name) const uint name[5] = {batch, extent0, extent1, extent2, extent3}

#define NO_CELL (~(u64)0)

DEVICE bool is_inside(Site site, const uint* grid) {
    bool inside = true;
    UNROLL for (int i = 0; i <= AXES; i++) inside = inside && (uint)site.at[i] < grid[i];
    return inside;
}

// The row-major number of the cell of a site inside the grid.
DEVICE u64 number_of(Site site, const uint* grid) {
    u64 cell = 0;
    UNROLL for (int i = 0; i <= AXES; i++) cell = cell * grid[i] + (uint)site.at[i];
    return cell;
}

DEVICE u64 cell_of(Site site, const uint* grid) { return is_inside(site, grid) ? number_of(site, grid) : NO_CELL; }

DEVICE Site site_of(u64 cell, const uint* grid) {
    Site site;
    UNROLL for (int i = AXES; i > 0; i--) {
        // A division of 64 bits takes several times as long as one of 32.
        const u64 above = cell >> 32 ? cell / grid[i] : (uint)cell / grid[i];
        site.at[i] = (int)(cell - above * grid[i]);
        cell = above;
    }
    site.at[0] = (int)cell;
    return site;
}
