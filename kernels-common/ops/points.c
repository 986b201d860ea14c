// From points to voxels and back. An *entry* is a place in `rows`, which has `corners` for each point, and in
// `weights`, which may be null. WIDTH, which is 1 or 4, divides the channels.

#include "../dialect/element.h"
#include "../sites/samples.h"
#include "pool.h"

// One thread for each corner of each point, which has `width` columns.
KERNEL(THREADS) find_corners(GLOBAL const float* RESTRICT points, uint width, uint count,
                             GLOBAL float* RESTRICT weights, GLOBAL int* RESTRICT coords) {
    FOR_EACH(corner, count) {
        GLOBAL const float* point = points + (corner >> (width - 1)) * width;
        bool exists = true;
        for (uint i = 0; i < width; i++) exists &= point[i] > -2147483648.0f && point[i] < 2147483648.0f;
        float weight = exists ? 1.0f : 0.0f;
        for (uint i = 0; i < width; i++) {
            const float position = exists ? point[i] : 0.0f, below = floor(position);
            const bool is_above = i > 0 && corner >> (width - 1 - i) & 1;
            coords[corner * width + i] = exists ? (int)below + is_above : -1;
            if (i > 0) weight *= is_above ? position - below : 1.0f - (position - below);
        }
        weights[corner] = weight;
    }
}

// Gives each point its share of its voxels' values. `tallies` are those of `splat`, which sums have none of.
KERNEL(THREADS) interpolate(uint mode, GLOBAL const Element* RESTRICT input, uint voxels, uint channels,
                            GLOBAL const uint* RESTRICT rows, GLOBAL const float* RESTRICT weights, uint corners,
                            GLOBAL const uint* RESTRICT tallies, u64 count, GLOBAL Element* RESTRICT output) {
    FOR_EACH(i, count / WIDTH) {
        const u64 at = i * WIDTH, point = divide_sizes(at, channels);
        float sums[4] = {0.0f};
        UNROLL_BY_4 for (uint entry = (uint)point * corners; entry < ((uint)point + 1) * corners; entry++) {
            if (rows[entry] >= voxels) continue;
            const u64 from = (u64)rows[entry] * channels + (at - point * channels);
            float terms[4];
            fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + from), terms);
            UNROLL for (int j = 0; j < WIDTH; j++) {
                if (mode == POOL_AVERAGE) terms[j] = divide(terms[j], (float)tallies[from + j]);
                if (takes_maximum(mode) && tallies[from + j] != entry) terms[j] = 0.0f;
                sums[j] = fma(weights ? OPTIONAL(weights)[entry] : 1.0f, terms[j], sums[j]);
            }
        }
        store_as(TYPE, WIDTH, sums, (GLOBAL Byte*)(output + at));
    }
}

// `keys` are those of samples.h, with voxels for samples and entries for rows.
KERNEL(THREADS) find_starts(GLOBAL const u64* RESTRICT keys, uint entries, uint voxels, GLOBAL uint* RESTRICT starts) {
    FOR_EACH(voxel, (u64)voxels + 1) starts[voxel] = rows_before(keys, entries, voxel);
}

KERNEL(THREADS) splat(uint mode, GLOBAL const Element* RESTRICT input, uint channels, GLOBAL const u64* RESTRICT keys,
                      GLOBAL const uint* RESTRICT starts, GLOBAL const float* RESTRICT weights, uint corners, u64 count,
                      GLOBAL Element* RESTRICT output, GLOBAL int* RESTRICT tallies) {
    FOR_EACH(i, count / WIDTH) {
        const u64 at = i * WIDTH, voxel = divide_sizes(at, channels);
        const uint start = starts[voxel], end = starts[voxel + 1];
        float results[4] = {0.0f};
        int winners[4] = {-1, -1, -1, -1};
        UNROLL_BY_4 for (uint place = start; place < end; place++) {
            const uint entry = (uint)keys[place];
            float terms[4];
            fetch_as(TYPE, WIDTH, true,
                     (GLOBAL const Byte*)(input + (u64)(entry / corners) * channels + (at - voxel * channels)), terms);
            UNROLL for (int j = 0; j < WIDTH; j++) {
                const float term = weights ? OPTIONAL(weights)[entry] * terms[j] : terms[j];
                if (!takes_maximum(mode)) results[j] += term;
                else if (term > results[j] || term != term ||
                         (winners[j] < 0 && (mode == POOL_MAX || term == results[j])))
                    results[j] = term, winners[j] = (int)entry;
            }
        }
        UNROLL for (int j = 0; j < WIDTH; j++) {
            results[j] = conclude(mode, results[j], end - start);
            if (mode != POOL_SUM) tallies[at + j] = takes_maximum(mode) ? winners[j] : (int)(end - start);
        }
        store_as(TYPE, WIDTH, results, (GLOBAL Byte*)(output + at));
    }
}
