// The weight gradient for groups too narrow to fill a tile. Each thread sums one weight's products.

#include "weight_gradient.h"

KERNEL(THREADS) weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    SHARED uint chosen;
    const uint weights = GROUPS * OUTPUTS * INPUTS, across = DIVIDE_UP(weights, THREADS);
    const uint worker = GROUP / across, own = GROUP % across * THREADS + THREAD;
    const Share share = share_of(WORKERS, worker, &chosen);
    if (own >= weights) return;
    const uint output = own / INPUTS, channel = output / OUTPUTS * INPUTS + own % INPUTS;
    float sum = 0.0f;
    for (uint turn = 0; turn < share.turns; turn++)
        UNROLL for (int place = 0; place < DEPTH; place++) {
            const int2 pair = pair_at(pairs, share, turn, place);
            if (pair.x >= 0)
                sum = fma(widen(upstream[pair.y * OUTPUT_WIDTH + output]), widen(input[pair.x * INPUT_WIDTH + channel]),
                          sum);
        }
    partials[(u64)worker * weights + own] = sum;
}
