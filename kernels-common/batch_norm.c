// Batch norm with the batch's own statistics, fused with a residual and a ReLU, and its gradient.
//
// The host sets TYPE; PARAMETER_TYPE, that of the weight, bias and running statistics; and WIDTH, which is 1 or 4 and
// divides the channels. Matrices are aligned to 16 bytes.
//
// A work-group takes a strip of `lanes * WIDTH` channels, and its lines of threads take every so many rows. A first
// kernel leaves each work-group's tally in partials[part][channel]. Every work-group of the second merges those for
// itself, which saves a launch. `merge_partials` comes between if there are many. All sums have a fixed order.
//
// statistics[4][channels] has each channel's mean, inverse deviation, that times the weight, and bias.

#define SHAPE_PARAMETERS uint rows, uint channels, uint lanes
#define EACH(i) UNROLL for (int i = 0; i < WIDTH; i++)

typedef struct {
    // `channel` is the first of its own. A thread with none has an `end` of zero.
    uint channel, line, lines, part, first, step, end;
} Worker;

DEVICE Worker own_worker(SHAPE_PARAMETERS) {
    const uint strips = DIVIDE_UP(channels / WIDTH, lanes);
    Worker worker;
    worker.channel = (GROUP % strips * lanes + THREAD % lanes) * WIDTH;
    worker.line = THREAD / lanes, worker.lines = THREADS / lanes, worker.part = GROUP / strips;
    worker.first = worker.part * worker.lines + worker.line, worker.step = GROUP_COUNT / strips * worker.lines;
    worker.end = worker.channel < channels && worker.line < worker.lines ? rows : 0;
    return worker;
}

#define FOR_ROWS(at, worker)                                                                        \
    _Pragma("unroll 4") for (u64 row = worker.first, at = row * channels + worker.channel; row < worker.end; \
                             row += worker.step, at += (u64)worker.step * channels)

// Moments are a count, a mean and a sum of squared deviations. Other tallies are two plain sums, in `y` and `z`.
DEVICE float4 tally_of(float x, float y, float z) {
    float4 tally;
    tally.x = x, tally.y = y, tally.z = z, tally.w = 0.0f;
    return tally;
}

DEVICE float4 merged(bool are_moments, float4 a, float4 b) {
    if (!are_moments) return tally_of(0.0f, a.y + b.y, a.z + b.z);
    const float count = a.x + b.x, gap = b.y - a.y, move = b.x == 0.0f ? 0.0f : gap * (b.x / count);
    return tally_of(count, a.y + move, a.z + b.z + a.x * move * gap);
}

// The shared words that hold one tally for each thread.
#define BOARD (3 * THREADS)

DEVICE void post(LOCAL float* board, float4 tally) { board[THREAD] = tally.x, board[THREADS + THREAD] = tally.y, board[2 * THREADS + THREAD] = tally.z; }

DEVICE float4 posted_by(LOCAL const float* board, uint thread) { return tally_of(board[thread], board[THREADS + thread], board[2 * THREADS + thread]); }

// Gives every thread the tallies of all the lines together.
DEVICE void merge_lines(bool are_moments, Worker worker, uint lanes, LOCAL float* board, float4* tallies) {
    EACH(i) post(board + i * BOARD, tallies[i]);
    BARRIER();
    _Pragma("unroll 1") for (uint span = 1u << (31 - clz(worker.lines - 1)); span > 0; span /= 2) {
        if (worker.line < span && worker.line + span < worker.lines) EACH(i) {
            tallies[i] = merged(are_moments, tallies[i], posted_by(board + i * BOARD, THREAD + span * lanes));
            post(board + i * BOARD, tallies[i]);
        }
        BARRIER();
    }
    EACH(i) tallies[i] = posted_by(board + i * BOARD, THREAD % lanes);
}

DEVICE void leave_partials(Worker worker, uint channels, const float4* tallies, GLOBAL float4* partials) {
    if (worker.line == 0 && worker.end > 0) EACH(i) partials[(u64)worker.part * channels + worker.channel + i] = tallies[i];
}

// Merges the rows of `partials` that the worker names.
DEVICE void read_partials(bool are_moments, Worker worker, uint channels, uint lanes, GLOBAL const float4* partials,
                          LOCAL float* board, float4* tallies) {
    EACH(i) tallies[i] = tally_of(0.0f, 0.0f, 0.0f);
    _Pragma("unroll 2") for (uint part = worker.first; part < worker.end; part += worker.step)
        EACH(i) tallies[i] = merged(are_moments, tallies[i], partials[(u64)part * channels + worker.channel + i]);
    merge_lines(are_moments, worker, lanes, board, tallies);
}

// The worker that reads all of so many parts.
DEVICE Worker over_parts(Worker worker, uint parts) {
    worker.first = worker.line, worker.step = worker.lines, worker.end = worker.end > 0 ? parts : 0;
    return worker;
}

// Its rows are parts.
KERNEL(THREADS) merge_partials(SHAPE_PARAMETERS, uint are_moments, GLOBAL const float4* RESTRICT many, GLOBAL float4* RESTRICT few) {
    SHARED float board[WIDTH * BOARD];
    const Worker worker = own_worker(rows, channels, lanes);
    float4 tallies[WIDTH];
    read_partials(are_moments, worker, channels, lanes, many, board, tallies);
    leave_partials(worker, channels, tallies, few);
}

// Zeros if there is no such matrix.
DEVICE void fetch(GLOBAL const Element* matrix, u64 at, float* values) {
    fetch_as(TYPE, WIDTH, matrix != 0, (GLOBAL const Byte*)(matrix + at), values);
}

DEVICE void store(const float* values, GLOBAL Element* matrix, u64 at) { store_as(TYPE, WIDTH, values, (GLOBAL Byte*)(matrix + at)); }

DEVICE float parameter_at(GLOBAL const Byte* parameter, uint channel, float otherwise) {
    float value[4];
    fetch_as(PARAMETER_TYPE, 1, parameter != 0, parameter + channel * size_of(PARAMETER_TYPE), value);
    return parameter ? value[0] : otherwise;
}

DEVICE void set_parameter(GLOBAL Byte* parameter, uint channel, float value) {
    const float values[4] = {value};
    if (parameter) store_as(PARAMETER_TYPE, 1, values, parameter + channel * size_of(PARAMETER_TYPE));
}

DEVICE float blend(float old, float momentum, float value) { return (1.0f - momentum) * old + momentum * value; }

KERNEL(THREADS) tally_moments(SHAPE_PARAMETERS, GLOBAL const Element* RESTRICT input, GLOBAL float4* RESTRICT partials) {
    SHARED float board[WIDTH * BOARD];
    const Worker worker = own_worker(rows, channels, lanes);
    // Measuring from the thread's first value keeps a large mean from drowning the variance.
    float origins[4], sums[WIDTH] = {0.0f}, squares[WIDTH] = {0.0f}, count = 0.0f;
    fetch(worker.first < worker.end ? input : 0, (u64)worker.first * channels + worker.channel, origins);
    FOR_ROWS(at, worker) {
        float values[4];
        fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + at), values);
        EACH(i) {
            const float gap = values[i] - origins[i];
            sums[i] += gap, squares[i] = fma(gap, gap, squares[i]);
        }
        count += 1.0f;
    }
    float4 tallies[WIDTH];
    EACH(i) {
        const float move = count == 0.0f ? 0.0f : sums[i] / count, spread = squares[i] - move * sums[i];
        tallies[i] = tally_of(count, origins[i] + move, spread < 0.0f ? 0.0f : spread);
    }
    merge_lines(true, worker, lanes, board, tallies);
    leave_partials(worker, channels, tallies, partials);
}

// `batches` is a 64-bit count, or null.
KERNEL(THREADS) normalize_rows(SHAPE_PARAMETERS, uint parts, GLOBAL const float4* RESTRICT partials,
                               GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT residual,
                               GLOBAL const Byte* RESTRICT weight, GLOBAL const Byte* RESTRICT bias, float epsilon, uint relu,
                               float momentum, GLOBAL Byte* running_mean, GLOBAL Byte* running_variance, GLOBAL uint* batches,
                               GLOBAL float* RESTRICT statistics, GLOBAL Element* RESTRICT output) {
    SHARED float board[WIDTH * BOARD];
    const Worker worker = own_worker(rows, channels, lanes);
    // A small layer's time is that of its longest chain of loads, so these start first.
    const bool records = worker.first == 0 && worker.end > 0;
    float scales[WIDTH], biases[WIDTH], means[WIDTH], variances[WIDTH];
    EACH(i) {
        const uint channel = worker.end > 0 ? worker.channel + i : 0;
        scales[i] = parameter_at(weight, channel, 1.0f), biases[i] = parameter_at(bias, channel, 0.0f);
        means[i] = parameter_at(records ? running_mean : 0, channel, 0.0f);
        variances[i] = parameter_at(records ? running_variance : 0, channel, 0.0f);
    }
    float4 moments[WIDTH];
    read_partials(true, over_parts(worker, parts), channels, lanes, partials, board, moments);
    if (worker.end == 0) return;
    EACH(i) {
        const uint channel = worker.channel + i;
        const float inverse = rsqrt(moments[i].z / (float)rows + epsilon);
        scales[i] *= inverse;
        if (records) {
            statistics[channel] = moments[i].y, statistics[channels + channel] = inverse;
            statistics[2 * channels + channel] = scales[i], statistics[3 * channels + channel] = biases[i];
            set_parameter(running_mean, channel, blend(means[i], momentum, moments[i].y));
            set_parameter(running_variance, channel, blend(variances[i], momentum, moments[i].z / (float)max(rows - 1, 1u)));
        }
    }
    FOR_ROWS(at, worker) {
        float values[4], terms[4];
        fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + at), values);
        fetch(residual, at, terms);
        EACH(i) {
            const float value = fma(values[i] - moments[i].y, scales[i], biases[i]) + terms[i];
            values[i] = relu && value < 0.0f ? 0.0f : value;
        }
        store(values, output, at);
    }
    if (batches && GROUP == 0 && THREAD == 0 && ++batches[0] == 0) batches[1]++;
}

// Without a residual, `output` is null: computing it again costs less than reading it.
#define GRADIENT_PARAMETERS                                                                                   \
    GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT output, GLOBAL const Element* RESTRICT upstream, \
    GLOBAL const float* RESTRICT statistics, uint relu

typedef struct {
    float mean, inverse, scale, bias;
} Channel;

DEVICE void read_channels(Worker worker, uint channels, GLOBAL const float* statistics, Channel* own) {
    EACH(i) {
        GLOBAL const float* first = statistics + (worker.end > 0 ? worker.channel + i : 0);
        own[i].mean = first[0], own[i].inverse = first[channels];
        own[i].scale = first[2 * channels], own[i].bias = first[3 * channels];
    }
}

// The input less its mean, and the gradient that passes the ReLU.
DEVICE void read_gradients(GRADIENT_PARAMETERS, const Channel* own, u64 at, float* gaps, float* gradients) {
    float results[4];
    fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + at), gaps);
    fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(upstream + at), gradients);
    fetch(output, at, results);
    EACH(i) {
        gaps[i] -= own[i].mean;
        const float result = output ? results[i] : widen(narrow(fma(gaps[i], own[i].scale, own[i].bias)));
        if (relu && result <= 0.0f) gradients[i] = 0.0f;
    }
}

KERNEL(THREADS) tally_gradients(SHAPE_PARAMETERS, GRADIENT_PARAMETERS, GLOBAL float4* RESTRICT partials) {
    SHARED float board[WIDTH * BOARD];
    const Worker worker = own_worker(rows, channels, lanes);
    Channel own[WIDTH];
    float4 tallies[WIDTH];
    read_channels(worker, channels, statistics, own);
    EACH(i) tallies[i] = tally_of(0.0f, 0.0f, 0.0f);
    FOR_ROWS(at, worker) {
        float gaps[4], gradients[4];
        read_gradients(input, output, upstream, statistics, relu, own, at, gaps, gradients);
        EACH(i) tallies[i].y += gradients[i], tallies[i].z = fma(gradients[i], gaps[i], tallies[i].z);
    }
    merge_lines(false, worker, lanes, board, tallies);
    leave_partials(worker, channels, tallies, partials);
}

// All but `of_input` may be null.
KERNEL(THREADS) write_gradients(SHAPE_PARAMETERS, uint parts, GLOBAL const float4* RESTRICT partials, GRADIENT_PARAMETERS,
                                GLOBAL Element* RESTRICT of_input, GLOBAL Element* RESTRICT of_residual,
                                GLOBAL Byte* of_weight, GLOBAL Byte* of_bias) {
    SHARED float board[WIDTH * BOARD];
    const Worker worker = own_worker(rows, channels, lanes);
    Channel own[WIDTH];
    float4 sums[WIDTH];
    read_channels(worker, channels, statistics, own);
    read_partials(false, over_parts(worker, parts), channels, lanes, partials, board, sums);
    if (worker.end == 0) return;
    float levels[WIDTH], slopes[WIDTH];
    EACH(i) {
        if (worker.first == 0) {
            set_parameter(of_weight, worker.channel + i, sums[i].z * own[i].inverse);
            set_parameter(of_bias, worker.channel + i, sums[i].y);
        }
        levels[i] = sums[i].y / (float)rows, slopes[i] = sums[i].z / (float)rows * own[i].inverse * own[i].inverse;
    }
    FOR_ROWS(at, worker) {
        float gaps[4], gradients[4];
        read_gradients(input, output, upstream, statistics, relu, own, at, gaps, gradients);
        if (of_residual) store(gradients, of_residual, at);
        EACH(i) gradients[i] = (gradients[i] - levels[i] - gaps[i] * slopes[i]) * own[i].scale;
        store(gradients, of_input, at);
    }
}
