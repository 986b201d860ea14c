// Sorts points into voxels, in the order of their first points.

#include "../sites/site.h"

// Gives each point the coords of its cell in sample 0, with the axes reversed. A point that is dropped gets
// a site of its own in sample -1.
KERNEL(THREADS) locate_points(GLOBAL const float* points, uint count, uint columns, GRID_PARAMETERS, float low0,
                              float low1, float low2, float low3, float size0, float size1, float size2, float size3,
                              GLOBAL int* coords) {
    GRID(grid);
    const float low[4] = {low0, low1, low2, low3}, size[4] = {size0, size1, size2, size3};
    FOR_EACH(point, count) {
        Site site;
        float cells[AXES];
        bool inside = true;
        UNROLL for (int column = 0; column < AXES; column++) {
            cells[column] = floor(divide(points[point * columns + column] - low[column], size[column]));
            inside = inside && cells[column] >= 0.0f && cells[column] < (float)grid[AXES - column];
        }
        site.at[0] = inside ? 0 : -1;
        UNROLL for (int column = 0; column < AXES; column++)
            site.at[AXES - column] = inside ? (int)cells[column] : (int)point;
        store_site(coords, (uint)point, site);
    }
}

// `lowest` holds the first point at each point's site.
KERNEL(THREADS) flag_first_points(GLOBAL const int* coords, GLOBAL const int* lowest, uint count, GLOBAL uint* flags) {
    FOR_EACH(point, count) flags[point] = lowest[point] == (int)point && coords[point * (1 + AXES)] == 0;
}

// Finds each point's voxel among `firsts`, the voxels' ascending first points, and enters the point in it.
//
// kept[voxel] is zero at first, and ends as the complements of the voxel's lowest points, in order. Each
// place keeps the larger of its value and the newcomer, and passes the other on.
KERNEL(THREADS) enter_points(GLOBAL const int* lowest, uint count, GLOBAL const int* firsts, EXTENTS_PARAMETERS(const),
                             uint max_points, GLOBAL uint* kept, GLOBAL int* ids) {
    const uint voxels = LIVE_ROWS;
    FOR_EACH(point, count) {
        uint voxel = 0;
        for (uint end = voxels; voxel < end;) {
            const uint middle = (voxel + end) / 2;
            if (firsts[middle] < lowest[point]) voxel = middle + 1;
            else end = middle;
        }
        const bool found = voxel < voxels && firsts[voxel] == lowest[point];
        ids[point] = found ? (int)voxel : -1;
        uint entry = found ? ~(uint)point : 0;
        for (uint place = 0; entry && place < max_points; place++)
            entry = min(entry, atomic_max(&kept[(u64)voxel * max_points + place], entry));
    }
}

KERNEL(THREADS) collect_voxels(GLOBAL const float* points, uint columns, GLOBAL const int* point_coords,
                               GLOBAL const uint* kept, EXTENTS_PARAMETERS(const), uint max_points, GLOBAL int* coords,
                               GLOBAL float* collected, GLOBAL float* means, GLOBAL int* counts) {
    FOR_EACH(i, (u64)LIVE_ROWS * columns) {
        const u64 voxel = i / columns, column = i % columns;
        float sum = 0.0f;
        int count = 0;
        for (u64 place = voxel * max_points; place < (voxel + 1) * max_points; place++) {
            const float value = kept[place] ? points[(u64)~kept[place] * columns + column] : 0.0f;
            collected[place * columns + column] = value;
            if (kept[place]) sum += value, count++;
        }
        means[i] = divide(sum, (float)count);
        if (column == 0) {
            counts[voxel] = count;
            store_site(coords, (uint)voxel, load_site(point_coords, ~kept[voxel * max_points]));
        }
    }
}
