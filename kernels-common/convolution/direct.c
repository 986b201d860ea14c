// Convolution for groups too narrow to fill a tile. Each thread computes whole sums.
//
// A work-group takes BLOCK_COLUMNS channels across the groups, and a thread one channel of REGISTER_ROWS
// rows, so that each weight is read once for all of them.

#include "convolution.h"

DEVICE Sum add_product(Sum sum, Element a, Element b) {
#if TYPE == I8
    return sum + (signed char)a * (signed char)b;
#else
    return fma(widen(a), widen(b), sum);
#endif
}

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    const uint across = DIVIDE_UP(GROUPS * OUTPUTS, BLOCK_COLUMNS);
    const uint channel = GROUP % across * BLOCK_COLUMNS + THREAD % BLOCK_COLUMNS;
    const uint tile_slot = GROUP / across * BLOCK_ROWS, first_slot = tile_slot + THREAD / BLOCK_COLUMNS * REGISTER_ROWS;
    if (channel >= GROUPS * OUTPUTS) return;
    GLOBAL const Element* own_input = (has_duplicates(links) ? merged : input) + channel / OUTPUTS * INPUTS;
    Sum sums[REGISTER_ROWS] = {0};

    for (int word = 0; word < MASK_WORDS; word++)
        for (uint mask = tile_mask(masks, pitch, tile_slot, word); mask; mask &= mask - 1) {
            const uint offset = word * 32 + lowest_bit(mask);
            for (int k = 0; k < INPUTS; k++) {
                const Element factor = weight[((u64)channel * OFFSETS + offset) * INPUTS + k];
                UNROLL for (int i = 0; i < REGISTER_ROWS; i++) {
                    const int source = sources[(u64)offset * pitch + first_slot + i];
                    if (source >= 0) sums[i] = add_product(sums[i], own_input[source * INPUT_WIDTH + k], factor);
                }
            }
        }

    UNROLL for (int i = 0; i < REGISTER_ROWS; i++) {
        const int target = target_of(order, rows, first_slot + i);
        if (target >= 0) store_result(CHAIN, target, channel, sums[i]);
    }
}
