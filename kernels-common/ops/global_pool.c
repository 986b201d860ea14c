// Combines all the rows of each sample in a fixed order. A bias gradient is the case of one sample.
//
// `keys` are those of samples.h. `coords` has `width` columns, of which only the first is read.

#include "../dialect/element.h"
#include "../sites/samples.h"
#include "pool.h"

KERNEL(THREADS) write_sample_keys(GLOBAL const uint* coords, uint width, EXTENTS_PARAMETERS(const), uint batch,
                                  GLOBAL u64* keys) {
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, most_rows) keys[row] = (u64)(row < rows ? min(coords[row * width], batch) : batch) << 32 | row;
}

// Writes partials[sample][part][column]. Work-groups are numbered in that order too.
KERNEL(THREADS) combine_parts(uint mode, GLOBAL const Element* RESTRICT input, EXTENTS_PARAMETERS(const), uint columns,
                              GLOBAL const u64* RESTRICT keys, uint parts, GLOBAL float* partials) {
    SHARED float lines[THREADS];
    const uint across = DIVIDE_UP(columns, STRIP), column = GROUP % across * STRIP + THREAD % STRIP;
    const uint part = GROUP / across % parts, sample = GROUP / across / parts, step = parts * (THREADS / STRIP);
    const uint rows = LIVE_ROWS, end = column < columns ? rows_before(keys, rows, sample + 1) : 0;
    float combined = neutral(mode);
    UNROLL_BY_4 for (uint i = rows_before(keys, rows, sample) + part * (THREADS / STRIP) + THREAD / STRIP; i < end;
                     i += step)
        combined = combine(mode, combined, widen(input[(u64)(keys ? (uint)OPTIONAL(keys)[i] : i) * columns + column]));
    lines[THREAD] = combined;
    BARRIER();
    if (THREAD < STRIP && column < columns) {
        for (uint i = THREAD + STRIP; i < THREADS; i += STRIP) combined = combine(mode, combined, lines[i]);
        partials[(u64)(GROUP / across) * columns + column] = combined;
    }
}

KERNEL(THREADS) conclude_samples(uint mode, GLOBAL const float* partials, uint rows, uint columns,
                                 GLOBAL const u64* keys, uint parts, u64 count, GLOBAL Element* output) {
    FOR_EACH(i, count) {
        const u64 sample = i / columns;
        float combined = neutral(mode);
        UNROLL_BY_8 for (uint part = 0; part < parts; part++)
            combined = combine(mode, combined, partials[(sample * parts + part) * columns + i % columns]);
        output[i] =
            narrow(conclude(mode, combined, rows_before(keys, rows, sample + 1) - rows_before(keys, rows, sample)));
    }
}

// Fills tallies[sample][column], which are zero at first: for an average with the number of rows, and for a
// maximum with the complement of the lowest row that reaches it.
KERNEL(THREADS) tally_rows(uint mode, GLOBAL const uint* coords, uint width, uint batch, GLOBAL const Element* input,
                           GLOBAL const Element* pooled, uint columns, u64 count, GLOBAL uint* tallies) {
    FOR_EACH(i, count) {
        const u64 row = i / columns, sample = coords[row * width], at = sample * columns + i % columns;
        if (sample >= batch) continue;
        if (mode == POOL_AVERAGE) atomic_add(&tallies[at], 1u);
        else if (widen(input[i]) == widen(pooled[at])) atomic_max(&tallies[at], ~(uint)row);
    }
}

KERNEL(THREADS) global_pool_gradient(uint mode, GLOBAL const uint* coords, uint width, uint batch,
                                     GLOBAL const Element* upstream, GLOBAL const uint* tallies, uint columns,
                                     u64 count, GLOBAL Element* gradient) {
    FOR_EACH(i, count) {
        const u64 row = i / columns, sample = coords[row * width], at = sample * columns + i % columns;
        if (sample >= batch) gradient[i] = 0;
        else if (mode == POOL_AVERAGE) gradient[i] = narrow(divide(widen(upstream[at]), (float)tallies[at]));
        else gradient[i] = mode == POOL_SUM || tallies[at] == ~(uint)row ? upstream[at] : 0;
    }
}
