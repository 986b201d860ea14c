// The weight gradient of a depthwise layer: INPUTS and OUTPUTS are 1, and GROUPS is a multiple of 4.
//
// A work-group takes BLOCK_COLUMNS channels, and a thread four of them. The threads that share those divide each
// turn's pairs, and their sums are added in order at the end.

#include "weight_gradient.h"

#define ACROSS (BLOCK_COLUMNS / 4)
#define DOWN (THREADS / ACROSS)

KERNEL(THREADS) weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    SHARED uint chosen;
    SHARED float parts[DOWN][BLOCK_COLUMNS];
    const uint across = DIVIDE_UP(GROUPS, BLOCK_COLUMNS), worker = GROUP / across;
    const uint first_channel = GROUP % across * BLOCK_COLUMNS, channel = first_channel + THREAD % ACROSS * 4;
    const Share share = share_of(WORKERS, worker, &chosen);
    float sums[4] = {0};
    NO_UNROLL for (uint turn = 0; turn < share.turns; turn++)
        UNROLL for (int place = 0; place < DEPTH; place += DOWN) {
            const int2 pair = pair_at(pairs, share, turn, place + THREAD / ACROSS);
            const bool present = pair.x >= 0 && channel < GROUPS;
            float a[4], b[4];
            fetch_four(present, upstream + pair.y * OUTPUT_WIDTH + channel, a);
            fetch_four(present, input + pair.x * INPUT_WIDTH + channel, b);
            UNROLL for (int j = 0; j < 4; j++) sums[j] = fma(a[j], b[j], sums[j]);
        }

    UNROLL for (int j = 0; j < 4; j++) parts[THREAD / ACROSS][THREAD % ACROSS * 4 + j] = sums[j];
    BARRIER();
    if (THREAD >= BLOCK_COLUMNS || first_channel + THREAD >= GROUPS) return;
    float sum = 0.0f;
    UNROLL_BY_8 for (int part = 0; part < DOWN; part++) sum += parts[part][THREAD];
    partials[(u64)worker * GROUPS + first_channel + THREAD] = sum;
}
