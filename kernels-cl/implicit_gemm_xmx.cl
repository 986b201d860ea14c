// Convolution on Intel's matrix units. INPUTS is a multiple of DEPTH, which is one slice or two.
//
// The product is taken transposed, so that a lane stands for a target row. Features are then the right operand,
// which a lane gathers from its own row straight into registers, and its sums are runs of 8 channels.
//
// Sources are read an offset before their rows, and the rows and the weights are sent for a step before their products.

#include "xmx_weights.h"

#define SLICES (DEPTH / SLICE)
#define OWN_ROWS (REGISTER_ROWS / LANES)
#define OWN_RUNS (REGISTER_COLUMNS / 8)
#define FOR_ROWS(i) UNROLL for (int i = 0; i < OWN_ROWS; i++)

SUB_GROUP_KERNEL convolve(CONVOLVE_PARAMETERS) {
    SHARED uint4 stages[STAGES * STAGE_CHUNKS];
    const Tile tile = own_tile();
    const uint first_slot = tile.first_slot + first_own_row();
    GLOBAL const Element* own_input = (has_duplicates(links) ? merged : input) + tile.group * INPUTS;
    Weights weights = {weight, stages};
    Sums sums[OWN_ROWS][OWN_RUNS] = {{0}};

    NO_UNROLL for (int word = 0; word < MASK_WORDS; word++) {
        const uint own_mask = masks[(u64)word * (pitch / 32) + first_slot / 32];
        uint mask = STAGES == 1 ? own_mask : tile_mask(masks, pitch, tile.first_slot, word);
        if (mask == 0) continue;
        uint next_offset = word * 32 + lowest_bit(mask);
        int source[OWN_ROWS], next_source[OWN_ROWS];
        FOR_ROWS(i) next_source[i] = sources[(u64)next_offset * pitch + first_slot + i * LANES + LANE];
        start_weights(&weights, tile, next_offset * INPUTS);

        while (mask) {
            // The last offset stands in for the one after it.
            const uint offset = next_offset;
            mask &= mask - 1, next_offset = mask ? word * 32 + lowest_bit(mask) : offset;
            FOR_ROWS(i) {
                source[i] = next_source[i];
                next_source[i] = sources[(u64)next_offset * pitch + first_slot + i * LANES + LANE];
            }

            NO_UNROLL for (uint channel = 0; channel < INPUTS; channel += DEPTH) {
                land_weights(&weights);
                const bool is_last = channel + DEPTH == INPUTS;
                const uint step = offset * INPUTS + channel;
                start_weights(&weights, tile, is_last ? next_offset * INPUTS : step + DEPTH);
                FOR_ROWS(i) {
                    const int row = is_last ? next_source[i] : source[i];
                    prefetch_line(row >= 0, own_input + (uint)row * INPUT_WIDTH + (is_last ? 0 : channel + DEPTH));
                }

                if (!(own_mask >> offset % 32 & 1)) continue;
                NO_UNROLL for (int k = 0; k < SLICES; k++) {
                    Right features[OWN_ROWS];
                    FOR_ROWS(i) {
                        GLOBAL const int4* row =
                            (GLOBAL const int4*)(own_input + (uint)source[i] * INPUT_WIDTH + channel);
                        features[i] = 0;
                        if (source[i] >= 0) features[i] = (Right)(row[2 * k], row[2 * k + 1]);
                    }
                    UNROLL for (int j = 0; j < OWN_RUNS; j++) {
                        const Left run = read_weights(&weights, tile, step, k, first_own_column() + j * 8);
                        FOR_ROWS(i) sums[i][j] = multiply_add(run, features[i], sums[i][j]);
                    }
                }
            }
        }
    }

    FOR_ROWS(i) {
        const int target = target_of(order, rows, first_slot + i * LANES + LANE);
        UNROLL for (int j = 0; j < OWN_RUNS; j++) {
            Sum run[8];
            unpack_sums(sums[i][j], run);
            UNROLL for (int n = 0; n < 8; n += 4)
                store_four_results(CHAIN, target, tile, first_own_column() + j * 8 + n, run + n);
        }
    }
}
