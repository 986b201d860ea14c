// Convolution in float arithmetic with no local memory and no barriers, for Intel's GPUs, whose instructions
// can broadcast one lane of a register at no cost. INPUTS is a multiple of DEPTH, which is 4.
//
// A block is one register tile high, so its sub-groups read the same rows. A lane fetches every LANES-th row
// and column, and keeps the sums of its columns for all the rows.

#include "../kernels-common/convolution/convolution.h"
#include "sub_group.h"

#define OWN_ROWS (REGISTER_ROWS / LANES)
#define OWN_COLUMNS (REGISTER_COLUMNS / LANES)

SUB_GROUP_KERNEL convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    const uint first_column = tile.first_column + first_own_column() + LANE;
    GLOBAL const Element* own_input = (has_duplicates(links) ? merged : input) + tile.group * INPUTS;
    GLOBAL const Element* own_weight = weight + (u64)tile.group * OUTPUTS * OFFSETS * INPUTS;
    float sums[REGISTER_ROWS][OWN_COLUMNS] = {{0.0f}};

    for (int word = 0; word < MASK_WORDS; word++)
        for (uint mask = tile_mask(masks, pitch, tile.first_slot, word); mask; mask &= mask - 1) {
            const uint offset = word * 32 + lowest_bit(mask);
            int source[OWN_ROWS];
            UNROLL for (int i = 0; i < OWN_ROWS; i++)
                source[i] = sources[(u64)offset * pitch + tile.first_slot + i * LANES + LANE];

            NO_UNROLL for (uint channel = 0; channel < INPUTS; channel += DEPTH) {
                float b[OWN_COLUMNS][DEPTH];
                UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
                    // A column past the last computes the last again, and is not stored.
                    const u64 column = min(first_column + j * LANES, (uint)OUTPUTS - 1);
                    load_four(own_weight + (column * OFFSETS + offset) * INPUTS + channel, b[j]);
                }
                UNROLL for (int i = 0; i < OWN_ROWS; i++) {
                    float a[DEPTH] = {0.0f};
                    if (source[i] >= 0) load_four(own_input + source[i] * INPUT_WIDTH + channel, a);
                    UNROLL for (int k = 0; k < DEPTH; k++)
                        UNROLL for (int lane = 0; lane < LANES; lane++) {
                            const float feature = sub_group_broadcast(a[k], lane);
                            float* row = sums[i * LANES + lane];
                            UNROLL for (int j = 0; j < OWN_COLUMNS; j++) row[j] = fma(feature, b[j][k], row[j]);
                        }
                }
            }
        }

    UNROLL for (int i = 0; i < REGISTER_ROWS; i++) {
        const int target = target_of(order, rows, tile.first_slot + i);
        UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
            const uint column = first_column + j * LANES;
            if (target >= 0 && column < OUTPUTS) store_result(CHAIN, target, tile.group * OUTPUTS + column, sums[i][j]);
        }
    }
}
