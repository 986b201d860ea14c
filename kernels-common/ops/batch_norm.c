// Batch norm with the batch's own statistics, fused with a residual and a ReLU, and its gradient.
//
// The host sets TYPE; PARAMETER_TYPE, that of the weight, bias and running statistics; and WIDTH, which is 1 or 4 and
// divides the channels. Matrices are aligned to 16 bytes.
//
// A work-group takes a strip of `across * WIDTH` channels, and its lines of threads take every so many rows. A first
// kernel leaves each work-group's tally in partials[part][3][channels]. Every work-group of the second merges those for
// itself, which saves a launch. If there are many, `merge_partials` first makes them one. All sums have a fixed order.
//
// statistics[4][channels] has each channel's mean, inverse deviation, that times the weight, and bias.

#include "../dialect/common.h"
#include "../dialect/element.h"

#define SHAPE_PARAMETERS EXTENTS_PARAMETERS(const), uint channels, uint across
#define TIMES(count, i) UNROLL for (int i = 0; i < (count); i++)
#define EACH(i) TIMES(WIDTH, i)

// The rows that a thread asks for before it waits for any. With fewer the memory would idle.
#define BATCH (TYPE == F32 ? 2 : 4)

typedef struct {
    // `channel` is the first of its own. A thread with none has an `end` of zero.
    uint channel, channels, line, lines, part, first, step, end;
} Worker;

DEVICE Worker own_worker(uint rows, uint channels, uint across) {
    const uint strips = DIVIDE_UP(channels / WIDTH, across);
    Worker worker;
    worker.channel = (GROUP % strips * across + THREAD % across) * WIDTH, worker.channels = channels;
    worker.line = THREAD / across, worker.lines = THREADS / across, worker.part = GROUP / strips;
    worker.first = worker.part * worker.lines + worker.line, worker.step = GROUP_COUNT / strips * worker.lines;
    worker.end = worker.channel < channels && worker.line < worker.lines ? rows : 0;
    return worker;
}

#define FOR_BATCHES(row, worker, size) \
    NO_UNROLL for (uint row = worker.first; row < worker.end; row += (size) * worker.step)

// A second pass starts with the rows that the first has left in the cache.
#define FOR_BATCHES_IN_REVERSE(row, worker, size) \
    NO_UNROLL for (uint row = worker.first + (worker.end - 1) / ((size) * worker.step) * ((size) * worker.step); \
                   (int)row >= 0; row -= (size) * worker.step)

// A thread's elements of one row. They stay packed until they are used, which leaves registers for more rows.
typedef struct __attribute__((aligned(WIDTH * sizeof(Element)))) {
#if WIDTH == 1
    Element words[1];
#else
    uint words[sizeof(Element)];
#endif
} Packed;

DEVICE float unpack(Packed packed, int i) {
    return widen((Element)(TYPE == F32 ? packed.words[i] : packed.words[i / 2] >> i % 2 * 16));
}

// A batch is named by its first row. Gives zeros if there is no such matrix or row.
DEVICE Packed fetch(Worker worker, GLOBAL const Element* matrix, uint batch, int j) {
    const uint row = batch + j * worker.step;
    Packed packed = {{0}};
    if (matrix && row < worker.end)
        packed = *(GLOBAL const Packed*)(OPTIONAL(matrix) + (u64)row * worker.channels + worker.channel);
    return packed;
}

DEVICE void store(Worker worker, const float* values, GLOBAL Element* matrix, uint batch, int j) {
    const uint row = batch + j * worker.step;
    if (matrix && row < worker.end)
        store_as(TYPE, WIDTH, values, (GLOBAL Byte*)(matrix + (u64)row * worker.channels + worker.channel));
}

// Moments are a count, with each channel's mean and sum of squared deviations. Other tallies are two plain sums.
typedef struct {
    float count, first[4], second[4];
} Tally;

DEVICE Tally no_tally(void) {
    Tally tally;
    tally.count = 0.0f;
    TIMES(4, i) tally.first[i] = tally.second[i] = 0.0f;
    return tally;
}

DEVICE Tally merged(bool are_moments, Tally a, Tally b) {
    const float count = a.count + b.count, share = b.count / max(count, 1.0f);
    EACH(i) {
        const float gap = b.first[i] - a.first[i], move = gap * share;
        a.first[i] += are_moments ? move : b.first[i];
        a.second[i] += are_moments ? b.second[i] + a.count * move * gap : b.second[i];
    }
    a.count = count;
    return a;
}

// The shared words that hold one tally for each thread.
#define BOARD ((1 + 2 * WIDTH) * THREADS)

DEVICE void post(LOCAL float* board, Tally tally) {
    board[THREAD] = tally.count;
    EACH(i)
        board[(1 + 2 * i) * THREADS + THREAD] = tally.first[i], board[(2 + 2 * i) * THREADS + THREAD] = tally.second[i];
}

DEVICE Tally posted_by(LOCAL const float* board, uint thread) {
    Tally tally = no_tally();
    tally.count = board[thread];
    EACH(i)
        tally.first[i] = board[(1 + 2 * i) * THREADS + thread], tally.second[i] = board[(2 + 2 * i) * THREADS + thread];
    return tally;
}

// Gives every thread the tallies of all the lines together.
DEVICE Tally merge_lines(bool are_moments, Worker worker, uint across, LOCAL float* board, Tally tally) {
    post(board, tally);
    BARRIER();
    NO_UNROLL for (uint span = 1u << (31 - clz(worker.lines - 1)); span > 0; span /= 2) {
        if (worker.line < span && worker.line + span < worker.lines) {
            tally = merged(are_moments, tally, posted_by(board, THREAD + span * across));
            post(board, tally);
        }
        BARRIER();
    }
    return posted_by(board, THREAD % across);
}

DEVICE void leave_partial(Worker worker, Tally tally, GLOBAL float* partials) {
    if (worker.line > 0 || worker.end == 0) return;
    GLOBAL float* own = partials + (u64)worker.part * 3 * worker.channels + worker.channel;
    own[0] = tally.count;
    EACH(i) own[worker.channels + i] = tally.first[i], own[2 * worker.channels + i] = tally.second[i];
}

DEVICE Tally partial_at(Worker worker, GLOBAL const float* partials, uint part, uint parts) {
    const bool exists = worker.end > 0 && part < parts;
    GLOBAL const float* own = partials + (u64)part * 3 * worker.channels + worker.channel;
    Tally tally = no_tally();
    if (exists) tally.count = own[0];
    fetch_as(F32, WIDTH, exists, (GLOBAL const Byte*)(own + worker.channels), tally.first);
    fetch_as(F32, WIDTH, exists, (GLOBAL const Byte*)(own + 2 * worker.channels), tally.second);
    return tally;
}

// Gives every thread all the parts together.
DEVICE Tally merge_parts(bool are_moments, Worker worker, uint across, uint parts, GLOBAL const float* partials,
                         LOCAL float* board) {
    if (parts == 1) return partial_at(worker, partials, 0, 1);
    Tally tally = no_tally();
    NO_UNROLL for (uint part = worker.line; part < parts; part += 2 * worker.lines) {
        const Tally a = partial_at(worker, partials, part, parts),
                    b = partial_at(worker, partials, part + worker.lines, parts);
        tally = merged(are_moments, tally, merged(are_moments, a, b));
    }
    return merge_lines(are_moments, worker, across, board, tally);
}

// Its rows are parts. Each strip has one work-group.
KERNEL(THREADS) merge_partials(SHAPE_PARAMETERS, uint are_moments, GLOBAL const float* RESTRICT many,
                               GLOBAL float* RESTRICT one) {
    SHARED float board[BOARD];
    const Worker worker = own_worker(LIVE_ROWS, channels, across);
    leave_partial(worker, merge_parts(are_moments, worker, across, most_rows, many, board), one);
}

DEVICE void read_parameter(Worker worker, GLOBAL const Byte* parameter, float otherwise, float* values) {
    EACH(i) {
        float value[4];
        fetch_as(PARAMETER_TYPE, 1, parameter != 0 && worker.end > 0,
                 OPTIONAL(parameter) + (worker.channel + i) * size_of(PARAMETER_TYPE), value);
        values[i] = parameter ? value[0] : otherwise;
    }
}

DEVICE void set_parameter(GLOBAL Byte* parameter, uint channel, float value) {
    const float values[4] = {value};
    if (parameter) store_as(PARAMETER_TYPE, 1, values, parameter + channel * size_of(PARAMETER_TYPE));
}

DEVICE float blend(float old, float momentum, float value) { return (1.0f - momentum) * old + momentum * value; }

KERNEL(THREADS) tally_moments(SHAPE_PARAMETERS, GLOBAL const Element* RESTRICT input, GLOBAL float* RESTRICT partials) {
    SHARED float board[BOARD];
    const Worker worker = own_worker(LIVE_ROWS, channels, across);
    // Measuring from the thread's first value keeps a large mean from drowning the variance.
    const Packed origins = fetch(worker, input, worker.first, 0);
    Tally tally = no_tally();
    FOR_BATCHES(batch, worker, 2 * BATCH) {
        Packed inputs[2 * BATCH];
        TIMES(2 * BATCH, j) inputs[j] = fetch(worker, input, batch, j);
        TIMES(2 * BATCH, j) {
            if (batch + j * worker.step >= worker.end) break;
            tally.count += 1.0f;
            EACH(i) {
                const float gap = unpack(inputs[j], i) - unpack(origins, i);
                tally.first[i] += gap, tally.second[i] = fma(gap, gap, tally.second[i]);
            }
        }
    }
    const float share = 1.0f / max(tally.count, 1.0f);
    EACH(i) {
        const float move = tally.first[i] * share, spread = tally.second[i] - move * tally.first[i];
        tally.first[i] = unpack(origins, i) + move, tally.second[i] = spread < 0.0f ? 0.0f : spread;
    }
    leave_partial(worker, merge_lines(true, worker, across, board, tally), partials);
}

// `batches` is a 64-bit count, or null.
KERNEL(THREADS) normalize_rows(SHAPE_PARAMETERS, uint parts, GLOBAL const float* RESTRICT partials,
                               GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT residual,
                               GLOBAL const Byte* RESTRICT weight, GLOBAL const Byte* RESTRICT bias, float epsilon,
                               uint relu, float momentum, GLOBAL Byte* running_mean, GLOBAL Byte* running_variance,
                               GLOBAL uint* batches, GLOBAL float* RESTRICT statistics,
                               GLOBAL Element* RESTRICT output) {
    SHARED float board[BOARD];
    const Worker worker = own_worker(LIVE_ROWS, channels, across);
    // A small layer's time is that of its longest chain of loads, so these start first.
    float scales[WIDTH], biases[WIDTH], inverses[WIDTH];
    read_parameter(worker, weight, 1.0f, scales);
    read_parameter(worker, bias, 0.0f, biases);
    const Tally moments = merge_parts(true, worker, across, parts, partials, board);
    if (worker.end == 0) return;
    const float share = 1.0f / (float)worker.end;
    EACH(i) inverses[i] = rsqrt(moments.second[i] * share + epsilon), scales[i] *= inverses[i];
    if (worker.first == 0) {
        float means[WIDTH], variances[WIDTH];
        read_parameter(worker, running_mean, 0.0f, means);
        read_parameter(worker, running_variance, 0.0f, variances);
        if (batches && GROUP == 0 && THREAD == 0 && ++OPTIONAL(batches)[0] == 0) OPTIONAL(batches)[1]++;
        const float unbiased_share = 1.0f / (float)max(worker.end - 1, 1u);
        EACH(i) {
            const uint channel = worker.channel + i;
            statistics[channel] = moments.first[i], statistics[channels + channel] = inverses[i];
            statistics[2 * channels + channel] = scales[i], statistics[3 * channels + channel] = biases[i];
            set_parameter(running_mean, channel, blend(means[i], momentum, moments.first[i]));
            set_parameter(running_variance, channel, blend(variances[i], momentum, moments.second[i] * unbiased_share));
        }
    }
    FOR_BATCHES_IN_REVERSE(batch, worker, BATCH) {
        Packed inputs[BATCH], terms[BATCH];
        TIMES(BATCH, j) inputs[j] = fetch(worker, input, batch, j), terms[j] = fetch(worker, residual, batch, j);
        TIMES(BATCH, j) {
            float values[4];
            EACH(i) {
                const float value =
                    fma(unpack(inputs[j], i) - moments.first[i], scales[i], biases[i]) + unpack(terms[j], i);
                values[i] = relu && value < 0.0f ? 0.0f : value;
            }
            store(worker, values, output, batch, j);
        }
    }
}

#define GRADIENT_PARAMETERS \
    GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT upstream, \
        GLOBAL const float* RESTRICT statistics, uint relu

typedef struct {
    float means[4], inverses[4], scales[4], biases[4];
} Statistics;

DEVICE Statistics read_statistics(Worker worker, GLOBAL const float* statistics) {
    GLOBAL const float* own = statistics + worker.channel;
    Statistics found;
    fetch_as(F32, WIDTH, worker.end > 0, (GLOBAL const Byte*)own, found.means);
    fetch_as(F32, WIDTH, worker.end > 0, (GLOBAL const Byte*)(own + worker.channels), found.inverses);
    fetch_as(F32, WIDTH, worker.end > 0, (GLOBAL const Byte*)(own + 2 * worker.channels), found.scales);
    fetch_as(F32, WIDTH, worker.end > 0, (GLOBAL const Byte*)(own + 3 * worker.channels), found.biases);
    return found;
}

typedef struct {
    Packed input, output, upstream;
} Row;

DEVICE Row fetch_row(Worker worker, GLOBAL const Element* input, GLOBAL const Element* output,
                     GLOBAL const Element* upstream, uint batch, int j) {
    const Row row = {fetch(worker, input, batch, j), fetch(worker, output, batch, j),
                     fetch(worker, upstream, batch, j)};
    return row;
}

// The input less its mean, and the gradient that passes the ReLU.
DEVICE void read_gradients(Row row, bool has_output, uint relu, Statistics own, float* gaps, float* gradients) {
    EACH(i) gaps[i] = unpack(row.input, i) - own.means[i], gradients[i] = unpack(row.upstream, i);
    if (relu)
        EACH(i) {
            const float result =
                has_output ? unpack(row.output, i) : widen(narrow(fma(gaps[i], own.scales[i], own.biases[i])));
            if (result <= 0.0f) gradients[i] = 0.0f;
        }
}

// Without a residual, `output` and `of_residual` are null: computing the output again costs less than reading it. With
// one, its gradient has passed the ReLU, and so serves the second kernel in place of two matrices.
KERNEL(THREADS) tally_gradients(SHAPE_PARAMETERS, GRADIENT_PARAMETERS, GLOBAL const Element* RESTRICT output,
                                GLOBAL Element* RESTRICT of_residual, GLOBAL float* RESTRICT partials) {
    SHARED float board[BOARD];
    const Worker worker = own_worker(LIVE_ROWS, channels, across);
    const Statistics own = read_statistics(worker, statistics);
    Tally sums = no_tally();
    FOR_BATCHES(batch, worker, BATCH) {
        Row fetched[BATCH];
        TIMES(BATCH, j) fetched[j] = fetch_row(worker, input, output, upstream, batch, j);
        TIMES(BATCH, j) {
            float gaps[4], gradients[4];
            read_gradients(fetched[j], output != 0, relu, own, gaps, gradients);
            store(worker, gradients, of_residual, batch, j);
            EACH(i) sums.first[i] += gradients[i], sums.second[i] = fma(gradients[i], gaps[i], sums.second[i]);
        }
    }
    leave_partial(worker, merge_lines(false, worker, across, board, sums), partials);
}

// `of_weight` and `of_bias` may be null.
KERNEL(THREADS) write_gradients(SHAPE_PARAMETERS, uint parts, GLOBAL const float* RESTRICT partials,
                                GRADIENT_PARAMETERS, GLOBAL Element* RESTRICT of_input, GLOBAL Byte* of_weight,
                                GLOBAL Byte* of_bias) {
    SHARED float board[BOARD];
    const Worker worker = own_worker(LIVE_ROWS, channels, across);
    const Statistics own = read_statistics(worker, statistics);
    const Tally sums = merge_parts(false, worker, across, parts, partials, board);
    if (worker.end == 0) return;
    const float share = 1.0f / (float)worker.end;
    float levels[WIDTH], slopes[WIDTH];
    EACH(i) {
        if (worker.first == 0) {
            set_parameter(of_weight, worker.channel + i, sums.second[i] * own.inverses[i]);
            set_parameter(of_bias, worker.channel + i, sums.first[i]);
        }
        levels[i] = sums.first[i] * share, slopes[i] = sums.second[i] * share * own.inverses[i] * own.inverses[i];
    }
    FOR_BATCHES_IN_REVERSE(batch, worker, BATCH) {
        Row fetched[BATCH];
        TIMES(BATCH, j) fetched[j] = fetch_row(worker, input, 0, upstream, batch, j);
        TIMES(BATCH, j) {
            float gaps[4], gradients[4];
            read_gradients(fetched[j], false, relu, own, gaps, gradients);
            EACH(i) gradients[i] = (gradients[i] - levels[i] - gaps[i] * slopes[i]) * own.scales[i];
            store(worker, gradients, of_input, batch, j);
        }
    }
}
