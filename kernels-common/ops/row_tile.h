// The layout of the kernels that reduce each row of a matrix over its channels.
//
// The host sets TYPE; CHANNELS; WIDTH, the 1 or 4 channels of a vector; ACROSS, the power of two of neighbouring
// threads that share a row, and make a line; ROWS, which a line takes at once to keep the memory busy; and KEPT, which
// says whether a thread keeps its vectors in registers. A row that is too wide for that is read again for each pass
// over it. Matrices are aligned to 16 bytes.

#pragma once

#include "../dialect/common.h"
#include "../dialect/element.h"

#define LINES (THREADS / ACROSS)
#define VECTORS DIVIDE_UP(CHANNELS, ACROSS * WIDTH)

#if KEPT
#define SLOTS VECTORS
#define FOR_VECTORS(v) UNROLL for (int v = 0; v < VECTORS; v++)
#else
#define SLOTS 1
#define FOR_VECTORS(v) NO_UNROLL for (int v = 0; v < VECTORS; v++)
#endif
#define FOR_CHANNELS(i) UNROLL for (int i = 0; i < WIDTH; i++)

#define FOR_ROWS(r) UNROLL for (int r = 0; r < ROWS; r++)

// The number of one of the line's rows, in the batch that starts at `first`.
DEVICE uint row_number(uint first, int r) { return first + r * LINES + THREAD / ACROSS; }

// The first channel of one of the thread's vectors.
DEVICE uint channel_of(int v) { return (v * ACROSS + THREAD % ACROSS) * WIDTH; }
DEVICE bool has_vector(int v) { return CHANNELS % (ACROSS * WIDTH) == 0 || channel_of(v) < CHANNELS; }

// A thread's part of one row. A row that does not exist is all zeros.
typedef struct {
    GLOBAL const Byte* start;
    int type;
    bool exists;
    float slots[SLOTS][4];
} Row;

DEVICE void fetch_vector(Row* row, int v) {
    fetch_as(row->type, WIDTH, row->exists && has_vector(v), row->start + channel_of(v) * size_of(row->type),
             row->slots[v % SLOTS]);
}

DEVICE void open_row(Row* row, int type, GLOBAL const Byte* matrix, uint number, bool exists) {
    row->start = matrix + (u64)number * CHANNELS * size_of(type), row->type = type, row->exists = exists;
    if (KEPT)
        FOR_VECTORS(v) fetch_vector(row, v);
}

DEVICE float* vector_of(Row* row, int v) {
    if (!KEPT) fetch_vector(row, v);
    return row->slots[v % SLOTS];
}

// A NaN stays.
DEVICE float reduce_two(bool takes_maximum, float a, float b) {
    return !takes_maximum ? a + b : b > a || b != b ? b : a;
}

// Replaces each of `count` values by its sum or maximum over the line. Every thread of the work-group calls this, with
// `count * THREADS` shared words. All the threads of a line add in one order, and so get the same bits.
DEVICE void reduce_across(bool takes_maximum, int count, float* values, LOCAL float* scratch) {
#ifdef swap_in_warp
    const uint in_warp = ACROSS < 32 ? ACROSS : 32;
    UNROLL for (uint span = 1; span < in_warp; span *= 2)
        UNROLL for (int i = 0; i < count; i++)
            values[i] = reduce_two(takes_maximum, values[i], swap_in_warp(values[i], span));
#else
    const uint in_warp = 1;
#endif
    UNROLL for (uint span = in_warp; span < ACROSS; span *= 8) {
        const uint partners = ACROSS / span < 8 ? ACROSS / span : 8, first = THREAD & ~((partners - 1) * span);
        BARRIER();
        UNROLL for (int i = 0; i < count; i++) scratch[i * THREADS + THREAD] = values[i];
        BARRIER();
        UNROLL for (int i = 0; i < count; i++) {
            values[i] = scratch[i * THREADS + first];
            UNROLL for (uint j = 1; j < partners; j++)
                values[i] = reduce_two(takes_maximum, values[i], scratch[i * THREADS + first + j * span]);
        }
    }
}
