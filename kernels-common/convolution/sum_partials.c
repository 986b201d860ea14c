// Adds up each offset's partial weight gradients, in the order of its workers, and drops the padding.
// The gradient has fewer than 2^31 elements.

#include "../dialect/element.h"
#include "layout.h"
#include "workers.h"

KERNEL(THREADS) sum_partials(GLOBAL const float* RESTRICT partials, WORKER_PARAMETERS, uint count, uint groups,
                             uint outputs, uint offsets, uint inputs, uint padded_outputs, uint padded_inputs,
                             uint output_stride, OFFSET_PARAMETERS, uint input_stride,
                             GLOBAL Element* RESTRICT gradient) {
    const u64 worker_size = (u64)groups * padded_outputs * padded_inputs;
    FOR_EACH(i, count) {
        const uint tap = (uint)i / inputs, offset = tap % offsets, channel = tap / offsets;
        const u64 at = (u64)(channel / outputs * padded_outputs + channel % outputs) * padded_inputs + (uint)i % inputs;
        const uint end = first_worker(WORKERS, offsets, offset + 1);
        float sum = 0.0f;
        UNROLL_BY_8 for (uint worker = first_worker(WORKERS, offsets, offset); worker < end; worker++)
            sum += partials[worker * worker_size + at];
        gradient[channel * output_stride + start_of(offset, OFFSET_ARGUMENTS) + (uint)i % inputs * input_stride] =
            narrow(sum);
    }
}
