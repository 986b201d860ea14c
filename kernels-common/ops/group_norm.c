// Group norm over the rows of each sample, in three launches, and its gradient in five. All sums have a fixed order.
//
// The host sets TYPE; PARAMETER_TYPE, that of the weight and the bias, either of which may be null; WIDTH, which is 1
// or 4 and divides the channels; and what chain.h asks for. A group has `size` channels.

#include "../dialect/chain.h"
#include "../sites/samples.h"

// A count of values, their mean, and the sum of their squared deviations from it.
typedef struct {
    float count, mean, spread;
} Moments;

DEVICE Moments merged(Moments a, Moments b) {
    const float count = a.count + b.count, gap = b.mean - a.mean, move = gap * divide(b.count, max(count, 1.0f));
    a.spread += b.spread + a.count * move * gap, a.mean += move, a.count = count;
    return a;
}

// Writes partials[sample][part][channel]. Work-groups are numbered in that order too, and each takes STRIP channels.
KERNEL(THREADS) measure_parts(GLOBAL const Element* RESTRICT input, uint rows, uint channels,
                              GLOBAL const u64* RESTRICT keys, uint parts, GLOBAL Moments* RESTRICT partials) {
    SHARED Moments lines[THREADS];
    const uint strips = DIVIDE_UP(channels, STRIP), channel = GROUP % strips * STRIP + THREAD % STRIP;
    const uint part = GROUP / strips % parts, sample = GROUP / strips / parts, step = parts * (THREADS / STRIP);
    const uint first = rows_before(keys, rows, sample) + part * (THREADS / STRIP) + THREAD / STRIP;
    const uint end = channel < channels ? rows_before(keys, rows, sample + 1) : 0;
    // Measuring from the first value keeps a large mean from drowning the variance.
    const float origin = first < end ? widen(input[(u64)(uint)keys[first] * channels + channel]) : 0.0f;
    float count = 0.0f, sum = 0.0f, squares = 0.0f;
    UNROLL_BY_4 for (uint i = first; i < end; i += step) {
        const float gap = widen(input[(u64)(uint)keys[i] * channels + channel]) - origin;
        count += 1.0f, sum += gap, squares = fma(gap, gap, squares);
    }
    const float shift = divide(sum, max(count, 1.0f)), spread = squares - sum * shift;
    Moments own = {count, origin + shift, spread < 0.0f ? 0.0f : spread};
    lines[THREAD] = own;
    BARRIER();
    if (THREAD >= STRIP || channel >= channels) return;
    for (uint i = THREAD + STRIP; i < THREADS; i += STRIP) own = merged(own, lines[i]);
    partials[(u64)(GROUP / strips) * channels + channel] = own;
}

// One work-group for each sample and group writes that group's mean and inverse deviation.
KERNEL(THREADS) conclude_groups(GLOBAL const Moments* RESTRICT partials, uint channels, uint size, uint parts,
                                float epsilon, GLOBAL float* RESTRICT statistics) {
    SHARED Moments threads[THREADS];
    const uint groups = channels / size;
    partials += (u64)(GROUP / groups) * parts * channels + GROUP % groups * size;
    Moments own = {0.0f, 0.0f, 0.0f};
    for (uint i = THREAD; i < parts * size; i += THREADS) own = merged(own, partials[i / size * channels + i % size]);
    NO_UNROLL for (uint span = THREADS / 2; span > 0; span /= 2) {
        threads[THREAD] = own;
        BARRIER();
        if (THREAD < span) own = merged(own, threads[THREAD + span]);
        BARRIER();
    }
    if (THREAD > 0) return;
    statistics[2 * (u64)GROUP] = own.mean;
    statistics[2 * (u64)GROUP + 1] = rsqrt(divide(own.spread, max(own.count, 1.0f)) + epsilon);
}

// `coords` has `width` columns, of which only the first is read.
KERNEL(THREADS) normalize_groups(GLOBAL const Element* RESTRICT input, EXTENTS_PARAMETERS(const), uint channels,
                                 uint size, GLOBAL const uint* RESTRICT coords, uint width, uint batch,
                                 GLOBAL const float* RESTRICT statistics, GLOBAL const Byte* RESTRICT weight,
                                 GLOBAL const Byte* RESTRICT bias, CHAIN_PARAMETERS) {
    const u64 count = (u64)LIVE_ROWS * channels / WIDTH;
    FOR_EACH(i, count) {
        const u64 at = i * WIDTH, row = divide_sizes(at, channels), sample = coords[row * width];
        const uint channel = (uint)(at - row * channels);
        float values[4], weights[4], biases[4];
        fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + at), values);
        fetch_as(PARAMETER_TYPE, WIDTH, weight != 0, OPTIONAL(weight) + channel * size_of(PARAMETER_TYPE), weights);
        fetch_as(PARAMETER_TYPE, WIDTH, bias != 0, OPTIONAL(bias) + channel * size_of(PARAMETER_TYPE), biases);
        UNROLL for (int j = 0; j < WIDTH; j++) {
            GLOBAL const float* own = statistics + 2 * (sample * (channels / size) + (channel + j) / size);
            values[j] =
                fma(sample < batch ? (values[j] - own[0]) * own[1] : 0.0f, weight ? weights[j] : 1.0f, biases[j]);
        }
        finish_chain(CHAIN, at, channel, WIDTH, values);
    }
}

// Writes sums[sample][part][channel][2], of the gradients times the standardised values and of the gradients alone. The
// rows outside the batch count as one more sample.
KERNEL(THREADS) sum_gradients(GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT upstream, uint rows,
                              uint channels, uint size, GLOBAL const u64* RESTRICT keys, uint parts, uint batch,
                              GLOBAL const float* RESTRICT statistics, GLOBAL float* RESTRICT sums) {
    SHARED float lines[2][THREADS];
    const uint strips = DIVIDE_UP(channels, STRIP), channel = GROUP % strips * STRIP + THREAD % STRIP;
    const uint part = GROUP / strips % parts, sample = GROUP / strips / parts, step = parts * (THREADS / STRIP);
    const uint end = channel < channels ? rows_before(keys, rows, sample + 1) : 0;
    GLOBAL const float* own = statistics + 2 * ((u64)sample * (channels / size) + channel / size);
    float stretch = 0.0f, shift = 0.0f;
    UNROLL_BY_4 for (uint i = rows_before(keys, rows, sample) + part * (THREADS / STRIP) + THREAD / STRIP; i < end;
                     i += step) {
        const u64 at = (u64)(uint)keys[i] * channels + channel;
        if (sample < batch) stretch = fma(widen(upstream[at]), (widen(input[at]) - own[0]) * own[1], stretch);
        shift += widen(upstream[at]);
    }
    lines[0][THREAD] = stretch, lines[1][THREAD] = shift;
    BARRIER();
    if (THREAD >= STRIP || channel >= channels) return;
    for (uint i = THREAD + STRIP; i < THREADS; i += STRIP) stretch += lines[0][i], shift += lines[1][i];
    sums += 2 * ((u64)(GROUP / strips) * channels + channel);
    sums[0] = stretch, sums[1] = shift;
}

// Each of the first `batch * groups` work-groups writes means[sample][group][2], of those sums times the weight. Each
// further one writes a channel of the weight's and the bias's gradients, which may be null.
KERNEL(THREADS) conclude_gradients(GLOBAL const float* RESTRICT sums, uint rows, uint channels, uint size,
                                   GLOBAL const u64* RESTRICT keys, uint parts, uint batch,
                                   GLOBAL const Byte* RESTRICT weight, GLOBAL float* RESTRICT means,
                                   GLOBAL Byte* of_weight, GLOBAL Byte* of_bias) {
    SHARED float threads[2][THREADS];
    const uint groups = channels / size, sample = GROUP / groups;
    const bool is_group = sample < batch;
    const uint first_channel = is_group ? GROUP % groups * size : GROUP - batch * groups, width = is_group ? size : 1;
    float own[2] = {0.0f, 0.0f};
    for (uint i = THREAD; i < (is_group ? size : batch + 1) * parts; i += THREADS) {
        const uint channel = first_channel + i % width;
        const u64 at = 2 * (((is_group ? (u64)sample * parts : 0) + i / width) * channels + channel);
        float factor[4];
        fetch_as(PARAMETER_TYPE, 1, is_group && weight != 0, OPTIONAL(weight) + channel * size_of(PARAMETER_TYPE),
                 factor);
        UNROLL for (int j = 0; j < 2; j++) own[j] = fma(sums[at + j], is_group && weight ? factor[0] : 1.0f, own[j]);
    }
    NO_UNROLL for (uint span = THREADS / 2; span > 0; span /= 2) {
        threads[0][THREAD] = own[0], threads[1][THREAD] = own[1];
        BARRIER();
        if (THREAD < span) own[0] += threads[0][THREAD + span], own[1] += threads[1][THREAD + span];
        BARRIER();
    }
    if (THREAD > 0) return;
    if (is_group) {
        const float count = (float)(rows_before(keys, rows, sample + 1) - rows_before(keys, rows, sample)) * size;
        UNROLL for (int j = 0; j < 2; j++) means[2 * (u64)GROUP + j] = divide(own[j], max(count, 1.0f));
        return;
    }
    if (of_weight) store_as(PARAMETER_TYPE, 1, own, of_weight + first_channel * size_of(PARAMETER_TYPE));
    if (of_bias) store_as(PARAMETER_TYPE, 1, own + 1, of_bias + first_channel * size_of(PARAMETER_TYPE));
}

KERNEL(THREADS) group_norm_gradient(GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT upstream,
                                    u64 count, uint channels, uint size, GLOBAL const uint* RESTRICT coords, uint width,
                                    uint batch, GLOBAL const float* RESTRICT statistics,
                                    GLOBAL const float* RESTRICT means, GLOBAL const Byte* RESTRICT weight,
                                    GLOBAL Byte* RESTRICT output) {
    FOR_EACH(i, count / WIDTH) {
        const u64 at = i * WIDTH, row = divide_sizes(at, channels), sample = coords[row * width];
        const uint channel = (uint)(at - row * channels);
        float values[4], gradients[4], weights[4];
        fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + at), values);
        fetch_as(TYPE, WIDTH, sample < batch, (GLOBAL const Byte*)(upstream + at), gradients);
        fetch_as(PARAMETER_TYPE, WIDTH, weight != 0, OPTIONAL(weight) + channel * size_of(PARAMETER_TYPE), weights);
        UNROLL for (int j = 0; j < WIDTH; j++) {
            if (sample >= batch) continue;
            const u64 own = 2 * (sample * (channels / size) + (channel + j) / size);
            const float inverse = statistics[own + 1], standard = (values[j] - statistics[own]) * inverse;
            gradients[j] =
                (gradients[j] * (weight ? weights[j] : 1.0f) - fma(standard, means[own], means[own + 1])) * inverse;
        }
        store_as(TYPE, WIDTH, gradients, output + at * sizeof(Element));
    }
}
