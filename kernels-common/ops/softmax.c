// Softmax over the channels of each row. The host sets what row_tile.h and chain.h ask for.

#include "../dialect/chain.h"
#include "row_tile.h"

KERNEL(THREADS) softmax(GLOBAL const Byte* RESTRICT input, EXTENTS_PARAMETERS(const), CHAIN_PARAMETERS) {
    SHARED float scratch[ROWS * THREADS];
    const uint first = GROUP * ROWS * LINES, live = LIVE_ROWS;
    if (first >= live) return;
    Row rows[ROWS];
    float largest[ROWS], sums[ROWS];
    FOR_ROWS(r) {
        open_row(&rows[r], TYPE, input, row_number(first, r), row_number(first, r) < live);
        largest[r] = as_float(0xFF800000u), sums[r] = 0.0f;
    }
    FOR_ROWS(r)
        FOR_VECTORS(v) {
            const float* values = vector_of(&rows[r], v);
            FOR_CHANNELS(i) largest[r] = has_vector(v) ? reduce_two(true, largest[r], values[i]) : largest[r];
        }
    reduce_across(true, ROWS, largest, scratch);
    FOR_ROWS(r)
        FOR_VECTORS(v) {
            float* values = vector_of(&rows[r], v);
            FOR_CHANNELS(i) sums[r] += values[i] = has_vector(v) ? exp(values[i] - largest[r]) : 0.0f;
        }
    reduce_across(false, ROWS, sums, scratch);
    FOR_ROWS(r)
        FOR_VECTORS(v) {
            float* values = vector_of(&rows[r], v);
            FOR_CHANNELS(i) values[i] = (KEPT ? values[i] : exp(values[i] - largest[r])) * divide(1.0f, sums[r]);
            const u64 at = (u64)row_number(first, r) * CHANNELS + channel_of(v);
            if (rows[r].exists && has_vector(v)) finish_chain(CHAIN, at, channel_of(v), WIDTH, values);
        }
}
