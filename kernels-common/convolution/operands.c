// Copies of a convolution's operands, in the forms that its kernels read.

#include "../dialect/element.h"
#include "../sites/links.h"
#include "layout.h"

// Widens each run of `channels` elements to `padded` with zeros, four elements to a thread. If `links` has
// duplicates, it reads `merged`. `in_fours` says that the runs are whole and aligned fours.
KERNEL(THREADS) pad(GLOBAL const Element* input, GLOBAL const Element* merged, GLOBAL const int* links, uint channels,
                    uint padded, uint in_fours, u64 count, GLOBAL Element* output) {
    if (has_duplicates(links)) input = merged;
    FOR_EACH(i, count / 4) {
        const u64 run = i / (padded / 4);
        const uint first = (uint)(4 * i - run * padded);
        FourElements four;
        GLOBAL const Element* from = input + run * channels + first;
        if (in_fours && first < channels) four = *(GLOBAL const FourElements*)from;
        else
            UNROLL for (int j = 0; j < 4; j++) four.at[j] = first + j < channels ? from[j] : 0;
        ((GLOBAL FourElements*)output)[i] = four;
    }
}

// Copies a weight of any layout to [group][row][offset][padded column], with the offsets reversed if `mirrored`. Rows
// are the channels that a pass writes, and columns those that it reads. A work-group takes one SQUARE of them.
KERNEL(THREADS) arrange_weight(GLOBAL const Element* weight, u64 group_stride, uint rows, u64 row_stride, uint offsets,
                               OFFSET_PARAMETERS, uint columns, u64 column_stride, uint padded, uint mirrored,
                               GLOBAL Element* arranged) {
    SHARED uint square[SQUARE][SQUARE + 1];
    const uint across = DIVIDE_UP(rows, SQUARE), down = DIVIDE_UP(padded, SQUARE), x = THREAD % SQUARE;
    const uint first_row = GROUP % across * SQUARE, first_column = GROUP / across % down * SQUARE;
    const uint offset = GROUP / across / down % offsets, turned = mirrored ? offsets - 1 - offset : offset;
    const u64 group = GROUP / across / down / offsets;
    weight += group * group_stride + start_of(offset, OFFSET_ARGUMENTS);
    UNROLL for (uint step = 0; step < SQUARE; step += THREADS / SQUARE) {
        // Neighbouring threads read neighbouring elements.
        const uint y = step + THREAD / SQUARE, i = row_stride == 1 ? x : y, j = row_stride == 1 ? y : x;
        const bool inside = first_row + i < rows && first_column + j < columns;
        square[i][j] = inside ? weight[(first_row + i) * row_stride + (first_column + j) * column_stride] : 0;
    }
    BARRIER();
    UNROLL for (uint step = 0; step < SQUARE; step += THREADS / SQUARE) {
        const uint y = step + THREAD / SQUARE, row = first_row + y, column = first_column + x;
        if (row < rows && column < padded)
            arranged[((group * rows + row) * offsets + turned) * padded + column] = (Element)square[y][x];
    }
}
