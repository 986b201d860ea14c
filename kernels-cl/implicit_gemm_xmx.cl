// Convolution on Intel's matrix units. INPUTS is a multiple of DEPTH, which is 16 or 32.
//
// The product is taken transposed, so that a lane stands for a target row. Features are then the right operand,
// which a lane gathers from its own row straight into registers, and its sums are runs of 8 channels. Only the
// weights, which all the rows of the block share, pass through local memory, as [DEPTH / 16][column][16].

#include "../kernels-common/convolution/convolution.h"
#include "sub_group.h"
#include "xmx.h"

#define SLICES (DEPTH / 16)
#define OWN_ROWS (REGISTER_ROWS / LANES)
#define OWN_RUNS (REGISTER_COLUMNS / 8)
#define WEIGHT_EIGHTS (BLOCK_COLUMNS * DEPTH / 8)

SUB_GROUP_KERNEL convolve(CONVOLVE_PARAMETERS) {
    SHARED ushort8 weights[2][WEIGHT_EIGHTS];
    const Tile tile = own_tile();
    const uint first_slot = tile.first_slot + first_own_row();
    GLOBAL const Element* own_input = (has_duplicates(links) ? merged : input) + tile.group * INPUTS;
    GLOBAL const Element* own_weight = weight + (u64)tile.group * OUTPUTS * OFFSETS * INPUTS;
    float8 sums[OWN_ROWS][OWN_RUNS] = {{0.0f}};
    uint buffer = 0;

    for (int word = 0; word < MASK_WORDS; word++) {
        const uint own_mask = masks[(u64)word * (pitch / 32) + first_slot / 32];
        for (uint mask = tile_mask(masks, pitch, tile.first_slot, word); mask; mask &= mask - 1) {
            const uint offset = word * 32 + lowest_bit(mask);
            int source[OWN_ROWS];
            UNROLL for (int i = 0; i < OWN_ROWS; i++)
                source[i] = sources[(u64)offset * pitch + first_slot + i * LANES + LANE];

            // A step fills one buffer while slower sub-groups may still read the other, so one barrier suffices.
            NO_UNROLL for (uint channel = 0; channel < INPUTS; channel += DEPTH, buffer ^= 1) {
                NO_UNROLL for (uint fetch = THREAD; fetch < WEIGHT_EIGHTS; fetch += THREADS) {
                    const uint column = fetch / (DEPTH / 8), eight = fetch % (DEPTH / 8);
                    const u64 at =
                        ((u64)(tile.first_column + column) * OFFSETS + offset) * INPUTS + channel + eight * 8;
                    weights[buffer][(eight / 2 * BLOCK_COLUMNS + column) * 2 + eight % 2] =
                        fetch_eight(tile.first_column + column < OUTPUTS, own_weight + at);
                }
                Right features[SLICES][OWN_ROWS];
                UNROLL for (int i = 0; i < OWN_ROWS; i++) {
                    GLOBAL const int4* row = (GLOBAL const int4*)(own_input + source[i] * INPUT_WIDTH + channel);
                    UNROLL for (int k = 0; k < SLICES; k++) features[k][i] = 0;
                    if (source[i] >= 0)
                        UNROLL for (int k = 0; k < SLICES; k++) features[k][i] = (Right)(row[2 * k], row[2 * k + 1]);
                }
                BARRIER();

                if (own_mask >> offset % 32 & 1)
                    UNROLL for (int k = 0; k < SLICES; k++)
                        UNROLL for (int j = 0; j < OWN_RUNS; j++) {
                            const Left run =
                                read_left(weights[buffer] + (k * BLOCK_COLUMNS + first_own_column() + j * 8) * 2);
                            UNROLL for (int i = 0; i < OWN_ROWS; i++)
                                sums[i][j] = multiply_add(run, features[k][i], sums[i][j]);
                        }
            }
        }
    }

    UNROLL for (int i = 0; i < OWN_ROWS; i++) {
        const int target = target_of(order, rows, first_slot + i * LANES + LANE);
        UNROLL for (int j = 0; j < OWN_RUNS; j++) {
            float run[8];
            unpack_sums(sums[i][j], run);
            UNROLL for (int n = 0; n < 8; n += 4)
                store_four_results(CHAIN, target, tile, first_own_column() + j * 8 + n, run + n);
        }
    }
}
