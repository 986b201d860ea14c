// Group norm over the rows of each sample, in three launches. All sums have a fixed order.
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
        fetch_as(PARAMETER_TYPE, WIDTH, weight != 0, weight + channel * size_of(PARAMETER_TYPE), weights);
        fetch_as(PARAMETER_TYPE, WIDTH, bias != 0, bias + channel * size_of(PARAMETER_TYPE), biases);
        UNROLL for (int j = 0; j < WIDTH; j++) {
            GLOBAL const float* own = statistics + 2 * (sample * (channels / size) + (channel + j) / size);
            values[j] =
                fma(sample < batch ? (values[j] - own[0]) * own[1] : 0.0f, weight ? weights[j] : 1.0f, biases[j]);
        }
        finish_chain(CHAIN, at, channel, WIDTH, values);
    }
}
