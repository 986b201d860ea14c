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

// A work-group takes a STRIP of columns, and its lines of threads take every so many rows.
#define LINES (THREADS / STRIP)

// Gives the threads of the first line the values of all.
DEVICE float combine_lines(uint mode, float combined, LOCAL float* lines) {
    lines[THREAD] = combined;
    BARRIER();
    if (THREAD < STRIP)
        for (uint i = THREAD + STRIP; i < THREADS; i += STRIP) combined = combine(mode, combined, lines[i]);
    return combined;
}

// The rows that a thread asks for before it waits for any.
#define BATCH 16

// Writes partials[sample][part][column]. Work-groups are numbered in that order too.
KERNEL(THREADS) combine_parts(uint mode, GLOBAL const Element* RESTRICT input, EXTENTS_PARAMETERS(const), uint columns,
                              GLOBAL const u64* RESTRICT keys, uint parts, GLOBAL float* partials) {
    SHARED float lines[THREADS];
    const uint across = DIVIDE_UP(columns, STRIP), column = GROUP % across * STRIP + THREAD % STRIP;
    const uint part = GROUP / across % parts, sample = GROUP / across / parts, step = parts * LINES;
    const uint rows = LIVE_ROWS, end = column < columns ? rows_before(keys, rows, sample + 1) : 0;
    float combined = neutral(mode);
    NO_UNROLL for (uint first = rows_before(keys, rows, sample) + part * LINES + THREAD / STRIP; first < end;
                   first += BATCH * step) {
        Element batch[BATCH];
        UNROLL for (int j = 0; j < BATCH; j++) {
            const uint i = min(first + j * step, end - 1);
            batch[j] = input[(u64)(keys ? (uint)OPTIONAL(keys)[i] : i) * columns + column];
        }
        UNROLL for (int j = 0; j < BATCH; j++)
            if (first + j * step < end) combined = combine(mode, combined, widen(batch[j]));
    }
    combined = combine_lines(mode, combined, lines);
    if (THREAD < STRIP && column < columns) partials[(u64)(GROUP / across) * columns + column] = combined;
}

// Combines the parts. A work-group takes one strip of one sample.
KERNEL(THREADS) conclude_samples(uint mode, GLOBAL const float* RESTRICT partials, uint rows, uint columns,
                                 GLOBAL const u64* keys, uint parts, GLOBAL Element* RESTRICT output) {
    SHARED float lines[THREADS];
    const uint across = DIVIDE_UP(columns, STRIP), column = GROUP % across * STRIP + THREAD % STRIP;
    const uint sample = GROUP / across, end = column < columns ? parts : 0;
    float combined = neutral(mode);
    NO_UNROLL for (uint first = THREAD / STRIP; first < end; first += BATCH * LINES) {
        float batch[BATCH];
        UNROLL for (int j = 0; j < BATCH; j++)
            batch[j] = partials[((u64)sample * parts + min(first + j * LINES, end - 1)) * columns + column];
        UNROLL for (int j = 0; j < BATCH; j++)
            if (first + j * LINES < end) combined = combine(mode, combined, batch[j]);
    }
    combined = combine_lines(mode, combined, lines);
    if (THREAD >= STRIP || column >= columns) return;
    const uint count = rows_before(keys, rows, sample + 1) - rows_before(keys, rows, sample);
    output[(u64)sample * columns + column] = narrow(conclude(mode, combined, count));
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
