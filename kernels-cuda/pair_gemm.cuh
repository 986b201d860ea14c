// What the weight gradients share.

#pragma once

#include "../kernels-common/convolution/weight_gradient.h"
#include "ptx.cuh"

// Each pair is a line of shared memory, and the reduction runs down the lines.
#define TRANSPOSED_OPERANDS

// Stores a warp's sums. Its first band starts at `first_row` and `first_column`, and its others follow
// `band_step` rows apart.
template <int BANDS>
DEVICE void store_partials(const Sums<BANDS>& sums, float* partials, Tile tile, uint first_row, uint band_step,
                           uint first_column) {
    UNROLL for (int i = 0; i < 2 * BANDS; i++)
        UNROLL for (int j = 0; j < REGISTER_COLUMNS / 8; j++) {
            const uint output = tile.first_output + first_row + i / 2 * band_step + i % 2 * 8 + THREAD % 32 / 4;
            const uint channel = tile.first_input + first_column + 8 * j + THREAD % 4 * 2;
            const float* pair = &sums[i / 2][4 * j + i % 2 * 2];
            if (output < OUTPUTS && channel < INPUTS)
                *(float2*)partial_at(partials, tile, output, channel) = float2{pair[0], pair[1]};
        }
}
