// Copies of a convolution's operands, in the forms that its kernels read.

#include "../dialect/element.h"
#include "../sites/links.h"
#include "layout.h"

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

// The same for aligned runs of whole chunks of 16 bytes, which its sizes count.
KERNEL(THREADS) pad_chunks(GLOBAL const uint4* input, GLOBAL const uint4* merged, GLOBAL const int* links, uint chunks,
                           uint padded, u64 count, GLOBAL uint4* output) {
    if (has_duplicates(links)) input = merged;
    FOR_EACH(i, count) {
        const u64 run = i / padded;
        const uint place = (uint)(i - run * padded);
        uint4 chunk;
        chunk.x = chunk.y = chunk.z = chunk.w = 0;
        if (place < chunks) chunk = input[run * chunks + place];
        output[i] = chunk;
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
