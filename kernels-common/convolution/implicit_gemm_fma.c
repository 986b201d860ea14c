// The convolution that runs on any GPU. INPUTS is a multiple of DEPTH.
//
// A step takes DEPTH channels of one offset. Its operands are fetched into registers while the previous
// step's are multiplied, and then turned into the other of two buffers.

#include "convolution.h"
#include "fma_tile.h"

#define FOURS (LAYERS / 4)

// Stores the fours that a thread fetched, each down a column of a buffer.
DEVICE void turn_four(LOCAL Factor4* buffer, uint pitch, uint fetch, const Factor* four) {
    UNROLL for (int k = 0; k < 4; k++)
        ((LOCAL Factor*)buffer)[(fetch % FOURS * 4 + k) * pitch + fetch / FOURS] = four[k];
}

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    SHARED Factor4 features[2][LAYERS * ROW_PITCH / 4];
    SHARED Factor4 weights[2][LAYERS * COLUMN_PITCH / 4];
    const Tile tile = own_tile();
    GLOBAL const Element* own_input =
        (has_duplicates(links) ? merged : input) + tile.group * INPUTS + THREAD % FOURS * 4 * PACKED;
    GLOBAL const Element* own_weight =
        weight + (u64)tile.group * OUTPUTS * OFFSETS * INPUTS + THREAD % FOURS * 4 * PACKED;
    Sum sums[REGISTER_ROWS][REGISTER_COLUMNS] = {{0}};

    for (int word = 0; word < MASK_WORDS; word++) {
        uint mask = tile_mask(masks, pitch, tile.first_slot, word), offset = 0;
        const uint steps = popcount(mask) * (INPUTS / DEPTH);
        int source[ROW_FETCHES] = {0};
        for (uint step = 0; step <= steps; step++) {
            const uint channel = step % (INPUTS / DEPTH) * DEPTH;
            Factor a[ROW_FETCHES][4], b[COLUMN_FETCHES][4];
            if (step < steps && channel == 0) {
                offset = word * 32 + lowest_bit(mask);
                mask &= mask - 1;
                UNROLL for (int i = 0; i < ROW_FETCHES; i++) {
                    const uint row = (i * THREADS + THREAD) / FOURS;
                    source[i] = row < BLOCK_ROWS ? sources[(u64)offset * pitch + tile.first_slot + row] : -1;
                }
            }
            UNROLL for (int i = 0; i < ROW_FETCHES; i++)
                fetch_factors(step < steps && source[i] >= 0, own_input + source[i] * INPUT_WIDTH + channel, a[i]);
            UNROLL for (int i = 0; i < COLUMN_FETCHES; i++) {
                const uint column = (i * THREADS + THREAD) / FOURS;
                const bool present = step < steps && column < BLOCK_COLUMNS && tile.first_column + column < OUTPUTS;
                fetch_factors(present,
                              own_weight + ((u64)(tile.first_column + column) * OFFSETS + offset) * INPUTS + channel,
                              b[i]);
            }

            if (step > 0) multiply(features[(step - 1) % 2], weights[(step - 1) % 2], sums);

            UNROLL for (int i = 0; i < ROW_FETCHES; i++)
                if (i * THREADS + THREAD < BLOCK_ROWS * FOURS)
                    turn_four(features[step % 2], ROW_PITCH, i * THREADS + THREAD, a[i]);
            UNROLL for (int i = 0; i < COLUMN_FETCHES; i++)
                if (i * THREADS + THREAD < BLOCK_COLUMNS * FOURS)
                    turn_four(weights[step % 2], COLUMN_PITCH, i * THREADS + THREAD, b[i]);
            BARRIER();
        }
    }

    UNROLL for (int i = 0; i < REGISTER_ROWS; i++) {
        const int target = target_of(order, rows, tile.first_slot + own_row(i));
        UNROLL for (int j = 0; j < REGISTER_COLUMNS; j += 4)
            store_four_results(CHAIN, target, tile, own_column(j), sums[i] + j);
    }
}
