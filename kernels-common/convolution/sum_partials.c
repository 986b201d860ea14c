// Adds up each offset's partial weight gradients in a fixed order, and drops the padding.
//
// The host sets WIDTH, which is 1 or 4 and divides `padded_inputs`. The gradient has fewer than 2^31 elements. A
// work-group takes `across` vectors of one offset, and its lines of threads take every so many workers.

#include "../dialect/element.h"
#include "layout.h"
#include "workers.h"

#define EACH(i) UNROLL for (int i = 0; i < WIDTH; i++)

KERNEL(THREADS) sum_partials(GLOBAL const float* RESTRICT partials, WORKER_PARAMETERS, uint across, uint groups,
                             uint outputs, uint offsets, uint inputs, uint padded_outputs, uint padded_inputs,
                             uint output_stride, OFFSET_PARAMETERS, uint input_stride,
                             GLOBAL Element* RESTRICT gradient) {
    SHARED float lines[WIDTH][THREADS];
    const uint offset = GROUP % offsets, vector = GROUP / offsets * across + THREAD % across;
    const uint channel = vector / DIVIDE_UP(inputs, WIDTH), input = vector % DIVIDE_UP(inputs, WIDTH) * WIDTH;
    const bool exists = channel < groups * outputs;
    const u64 worker_size = (u64)groups * padded_outputs * padded_inputs;
    partials += (u64)(channel / outputs * padded_outputs + channel % outputs) * padded_inputs + input;

    const uint first = first_worker(WORKERS, offsets, offset) + THREAD / across;
    const uint end = exists ? first_worker(WORKERS, offsets, offset + 1) : 0;
    float sums[4] = {0.0f};
    NO_UNROLL for (uint batch = first; batch < end; batch += 4 * (THREADS / across)) {
        float terms[4][4];
        UNROLL for (int j = 0; j < 4; j++) {
            const uint worker = batch + j * (THREADS / across);
            fetch_as(F32, WIDTH, worker < end, (GLOBAL const Byte*)(partials + worker * worker_size), terms[j]);
        }
        UNROLL for (int j = 0; j < 4; j++)
            EACH(i) sums[i] += terms[j][i];
    }
    EACH(i) lines[i][THREAD] = sums[i];
    BARRIER();
    if (THREAD >= across || !exists) return;
    for (uint other = THREAD + across; other < THREADS; other += across)
        EACH(i) sums[i] += lines[i][other];

    gradient += channel * output_stride + start_of(offset, OFFSET_ARGUMENTS) + input * input_stride;
    if (input_stride == 1 && inputs % WIDTH == 0) store_as(TYPE, WIDTH, sums, (GLOBAL Byte*)gradient);
    else
        EACH(i)
            if (input + i < inputs) gradient[i * input_stride] = narrow(sums[i]);
}
