// Layer norm over the channels of each row, and its gradient.
//
// The host sets what row_tile.h and chain.h ask for; CENTRED, which is 0 for an RMS norm; and PARAMETER_TYPE, that of
// the weight and the bias, with HAS_WEIGHT and HAS_BIAS. The gradient's program also has UPSTREAM_TYPE.

#include "../dialect/chain.h"
#include "row_tile.h"

#define NORM_PARAMETERS \
    GLOBAL const Byte* RESTRICT input, EXTENTS_PARAMETERS(const), GLOBAL const Byte* RESTRICT weight, \
        GLOBAL const Byte* RESTRICT bias, float epsilon

// For each of a line's rows, the mean and the inverse deviation.
typedef struct {
    float mean[ROWS], inverse[ROWS];
} Statistics;

// The deviations are summed in a second pass, so that a large mean does not drown them.
DEVICE Statistics measure(Row* rows, float epsilon, LOCAL float* scratch) {
    Statistics found;
    FOR_ROWS(r) found.mean[r] = found.inverse[r] = 0.0f;
    if (CENTRED) {
        FOR_ROWS(r)
            FOR_VECTORS(v) {
                const float* values = vector_of(&rows[r], v);
                FOR_CHANNELS(i) found.mean[r] += values[i];
            }
        reduce_across(false, ROWS, found.mean, scratch);
        FOR_ROWS(r) found.mean[r] = divide(found.mean[r], (float)CHANNELS);
    }
    FOR_ROWS(r)
        FOR_VECTORS(v) {
            const float* values = vector_of(&rows[r], v);
            FOR_CHANNELS(i) {
                const float gap = has_vector(v) ? values[i] - found.mean[r] : 0.0f;
                found.inverse[r] = fma(gap, gap, found.inverse[r]);
            }
        }
    reduce_across(false, ROWS, found.inverse, scratch);
    FOR_ROWS(r) found.inverse[r] = rsqrt(found.inverse[r] * (1.0f / CHANNELS) + epsilon);
    return found;
}

// A vector's factors and terms.
typedef struct {
    float weight[4], bias[4];
} Affine;

DEVICE Affine affine_of(GLOBAL const Byte* weight, GLOBAL const Byte* bias, int v) {
    Affine affine;
    fetch_as(PARAMETER_TYPE, WIDTH, HAS_WEIGHT && has_vector(v), weight + channel_of(v) * size_of(PARAMETER_TYPE),
             affine.weight);
    fetch_as(PARAMETER_TYPE, WIDTH, HAS_BIAS && has_vector(v), bias + channel_of(v) * size_of(PARAMETER_TYPE),
             affine.bias);
    if (!HAS_WEIGHT)
        FOR_CHANNELS(i) affine.weight[i] = 1.0f;
    return affine;
}

#ifndef UPSTREAM_TYPE

KERNEL(THREADS) layer_norm(NORM_PARAMETERS, CHAIN_PARAMETERS) {
    SHARED float scratch[ROWS * THREADS];
    const uint first = GROUP * ROWS * LINES, live = LIVE_ROWS;
    if (first >= live) return;
    Row rows[ROWS];
    FOR_ROWS(r) open_row(&rows[r], TYPE, input, row_number(first, r), row_number(first, r) < live);
    const Statistics found = measure(rows, epsilon, scratch);
    FOR_VECTORS(v) {
        const Affine affine = affine_of(weight, bias, v);
        FOR_ROWS(r) {
            float* values = vector_of(&rows[r], v);
            FOR_CHANNELS(i)
                values[i] = fma((values[i] - found.mean[r]) * found.inverse[r], affine.weight[i], affine.bias[i]);
            const u64 at = (u64)row_number(first, r) * CHANNELS + channel_of(v);
            if (rows[r].exists && has_vector(v)) finish_chain(CHAIN, at, channel_of(v), WIDTH, values);
        }
    }
}

#else

// Standardises a vector of a row, and takes its upstream gradients back through the chain. Both are changed in place.
DEVICE void prepare(CHAIN_PARAMETERS, Affine affine, float mean, float inverse, bool exists, u64 at, uint channel,
                    float* values, float* gradients) {
    float results[4];
    FOR_CHANNELS(i) {
        values[i] = exists ? (values[i] - mean) * inverse : 0.0f;
        results[i] = fma(values[i], affine.weight[i], affine.bias[i]);
    }
    pass_back(CHAIN, exists, at, channel, WIDTH, results, gradients);
    if (!exists)
        FOR_CHANNELS(i) gradients[i] = 0.0f;
}

// Writes the input's gradient. A work-group takes every so many batches of rows, and leaves its sums for the weight's
// and the bias's gradients in partials[group][2][CHANNELS], which start at zero unless rows are KEPT.
KERNEL(THREADS) layer_norm_gradient(NORM_PARAMETERS, GLOBAL const Byte* RESTRICT upstream,
                                    GLOBAL float* RESTRICT partials, CHAIN_PARAMETERS) {
    SHARED float scratch[(2 * ROWS > WIDTH ? 2 * ROWS : WIDTH) * THREADS];
    const uint live = LIVE_ROWS;
    float kept_sums[2][SLOTS][WIDTH] = {{{0.0f}}};
    NO_UNROLL for (uint first = GROUP * ROWS * LINES; first < live; first += GROUP_COUNT * ROWS * LINES) {
        Row rows[ROWS], upstreams[ROWS];
        FOR_ROWS(r) {
            open_row(&rows[r], TYPE, input, row_number(first, r), row_number(first, r) < live);
            open_row(&upstreams[r], UPSTREAM_TYPE, upstream, row_number(first, r), rows[r].exists);
        }
        const Statistics found = measure(rows, epsilon, scratch);

        // For each row, the sums of the standardised values' gradients, plain and times those values.
        float sums[2 * ROWS] = {0.0f};
        FOR_VECTORS(v) {
            const Affine affine = affine_of(weight, bias, v);
            FOR_ROWS(r) {
                float *values = vector_of(&rows[r], v), *gradients = vector_of(&upstreams[r], v);
                const u64 at = (u64)row_number(first, r) * CHANNELS + channel_of(v);
                prepare(CHAIN, affine, found.mean[r], found.inverse[r], rows[r].exists && has_vector(v), at,
                        channel_of(v), values, gradients);
                FOR_CHANNELS(i) {
                    if (KEPT) {
                        kept_sums[0][v % SLOTS][i] += gradients[i] * values[i],
                            kept_sums[1][v % SLOTS][i] += gradients[i];
                    } else if ((HAS_WEIGHT || HAS_BIAS) && has_vector(v)) {
                        GLOBAL float* own = partials + (u64)GROUP * 2 * CHANNELS + channel_of(v) + i;
                        own[0] += gradients[i] * values[i], own[CHANNELS] += gradients[i];
                    }
                    gradients[i] *= affine.weight[i];
                    sums[2 * r] += CENTRED ? gradients[i] : 0.0f, sums[2 * r + 1] += gradients[i] * values[i];
                }
            }
        }
        reduce_across(false, 2 * ROWS, sums, scratch);

        FOR_VECTORS(v)
            FOR_ROWS(r) {
                float *values = vector_of(&rows[r], v), *gradients = vector_of(&upstreams[r], v);
                const u64 at = (u64)row_number(first, r) * CHANNELS + channel_of(v);
                const bool exists = rows[r].exists && has_vector(v);
                if (!KEPT) {
                    const Affine affine = affine_of(weight, bias, v);
                    prepare(CHAIN, affine, found.mean[r], found.inverse[r], exists, at, channel_of(v), values,
                            gradients);
                    FOR_CHANNELS(i) gradients[i] *= affine.weight[i];
                }
                FOR_CHANNELS(i)
                    gradients[i] = (gradients[i] - fma(values[i], sums[2 * r + 1], sums[2 * r]) * (1.0f / CHANNELS)) *
                                   found.inverse[r];
                if (exists) store_as(OUTPUT_TYPE, WIDTH, gradients, output + at * size_of(OUTPUT_TYPE));
            }
    }

#if KEPT && (HAS_WEIGHT || HAS_BIAS)
    // The lines' sums are added in their order, by one thread for each channel of a vector.
    UNROLL for (int which = 0; which < 2; which++)
        FOR_VECTORS(v) {
            BARRIER();
            FOR_CHANNELS(i) scratch[THREAD * WIDTH + i] = kept_sums[which][v][i];
            BARRIER();
            for (uint column = THREAD; column < ACROSS * WIDTH; column += THREADS) {
                float sum = 0.0f;
                for (uint line = 0; line < LINES; line++) sum += scratch[line * ACROSS * WIDTH + column];
                const uint channel = v * ACROSS * WIDTH + column;
                if (channel < CHANNELS) partials[((u64)GROUP * 2 + which) * CHANNELS + channel] = sum;
            }
        }
#endif
}

// Adds up the work-groups' sums. A work-group takes STRIP of the 2 * CHANNELS columns.
KERNEL(THREADS) sum_partials(GLOBAL const float* RESTRICT partials, uint groups, GLOBAL Byte* of_weight,
                             GLOBAL Byte* of_bias) {
    SHARED float lines[THREADS];
    const uint column = GROUP * STRIP + THREAD % STRIP, end = column < 2 * CHANNELS ? groups : 0;
    float sum = 0.0f;
    UNROLL_BY_8 for (uint group = THREAD / STRIP; group < end; group += THREADS / STRIP)
        sum += partials[(u64)group * 2 * CHANNELS + column];
    lines[THREAD] = sum;
    BARRIER();
    if (THREAD >= STRIP || column >= 2 * CHANNELS || !(column < CHANNELS ? HAS_WEIGHT : HAS_BIAS)) return;
    for (uint i = THREAD + STRIP; i < THREADS; i += STRIP) sum += lines[i];
    store_as(PARAMETER_TYPE, 1, &sum,
             (column < CHANNELS ? of_weight : of_bias) + column % CHANNELS * size_of(PARAMETER_TYPE));
}

#endif
