// Depthwise convolution of floats: INPUTS and OUTPUTS are 1, and GROUPS is a multiple of 4.
//
// A work-group takes BLOCK_COLUMNS channels, and a thread four of them in REGISTER_ROWS rows, a multiple of 4.
// The weights of one mask word are turned in shared memory, where an offset's channels are neighbours.

#include "convolution.h"

#define ACROSS (BLOCK_COLUMNS / 4)
#define TAPS (OFFSETS < 32 ? OFFSETS : 32)

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    SHARED float4 taps[TAPS][ACROSS + 1];
    const uint across = DIVIDE_UP(GROUPS, BLOCK_COLUMNS), first_channel = GROUP % across * BLOCK_COLUMNS;
    const uint channel = first_channel + THREAD % ACROSS * 4;
    const uint first_slot = GROUP / across * BLOCK_ROWS + THREAD / ACROSS * REGISTER_ROWS;
    GLOBAL const Element* own_input = (has_duplicates(links) ? merged : input) + channel;
    float sums[REGISTER_ROWS][4] = {{0}};

    NO_UNROLL for (int word = 0; word < MASK_WORDS; word++) {
        uint mask = channel < GROUPS ? masks[(u64)word * (pitch / 32) + first_slot / 32] : 0;
        if (word > 0) BARRIER();
        UNROLL_BY_4 for (uint i = THREAD; i < BLOCK_COLUMNS * TAPS; i += THREADS) {
            const uint own = first_channel + i / TAPS, offset = word * 32 + i % TAPS;
            const bool exists = own < GROUPS && offset < OFFSETS;
            ((LOCAL float*)taps[i % TAPS])[i / TAPS] = exists ? widen(weight[(u64)own * OFFSETS + offset]) : 0.0f;
        }
        BARRIER();
        NO_UNROLL for (; mask; mask &= mask - 1) {
            const float4 tap = taps[lowest_bit(mask)][THREAD % ACROSS];
            const float factors[4] = {tap.x, tap.y, tap.z, tap.w};
            GLOBAL const int4* listed =
                (GLOBAL const int4*)(sources + (u64)(word * 32 + lowest_bit(mask)) * pitch + first_slot);
            UNROLL for (int first = 0; first < REGISTER_ROWS; first += 4) {
                const int4 four = listed[first / 4];
                const int read[4] = {four.x, four.y, four.z, four.w};
                UNROLL for (int i = 0; i < 4; i++) {
                    float values[4];
                    fetch_four(read[i] >= 0, own_input + read[i] * INPUT_WIDTH, values);
                    UNROLL for (int j = 0; j < 4; j++)
                        sums[first + i][j] = fma(values[j], factors[j], sums[first + i][j]);
                }
            }
        }
    }

    UNROLL for (int i = 0; i < REGISTER_ROWS; i++) {
        const int target = target_of(order, rows, first_slot + i);
        if (target >= 0 && channel < GROUPS) store_results(CHAIN, target, channel, 4, sums[i]);
    }
}
