// Copies of a convolution's operands, in the forms that its kernels read.

#include "../dialect/element.h"
#include "../sites/links.h"

// Widens each run of `channels` elements to `padded` with zeros, four elements to a thread. If `links` has
// duplicates, it reads `merged`.
KERNEL(THREADS) pad(GLOBAL const Element* input, GLOBAL const Element* merged, GLOBAL const int* links, uint channels,
                    uint padded, u64 count, GLOBAL Element* output) {
    if (has_duplicates(links)) input = merged;
    FOR_EACH(i, count / 4) {
        const u64 run = i / (padded / 4);
        const uint first = (uint)(4 * i - run * padded);
        FourElements four;
        UNROLL for (int j = 0; j < 4; j++) four.at[j] = first + j < channels ? input[run * channels + first + j] : 0;
        ((GLOBAL FourElements*)output)[i] = four;
    }
}

// Makes the weight of an input gradient: [group][output][offset][input] becomes [group][input][offset][padded
// output], with the offsets reversed if `mirrored`. A work-group turns one SQUARE of channels.
KERNEL(THREADS) transpose_weight(GLOBAL const Element* weight, uint outputs, uint offsets, uint inputs, uint padded,
                                 uint mirrored, GLOBAL Element* transposed) {
    SHARED uint square[SQUARE][SQUARE + 1];
    const uint across = DIVIDE_UP(inputs, SQUARE), down = DIVIDE_UP(padded, SQUARE), x = THREAD % SQUARE;
    const uint first_input = GROUP % across * SQUARE, first_output = GROUP / across % down * SQUARE;
    const uint offset = GROUP / across / down % offsets, turned = mirrored ? offsets - 1 - offset : offset;
    const u64 group = GROUP / across / down / offsets;
    UNROLL for (uint step = 0; step < SQUARE; step += THREADS / SQUARE) {
        const uint y = step + THREAD / SQUARE, output = first_output + y, input = first_input + x;
        const bool inside = output < outputs && input < inputs;
        square[y][x] = inside ? weight[((group * outputs + output) * offsets + offset) * inputs + input] : 0;
    }
    BARRIER();
    UNROLL for (uint step = 0; step < SQUARE; step += THREADS / SQUARE) {
        const uint y = step + THREAD / SQUARE, output = first_output + x, input = first_input + y;
        if (output < padded && input < inputs)
            transposed[((group * inputs + input) * offsets + turned) * padded + output] = (Element)square[x][y];
    }
}
