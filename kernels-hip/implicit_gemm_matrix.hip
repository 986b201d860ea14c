// Convolution with MFMA or WMMA. INPUTS is a multiple of 16.
//
// A tile's reduction runs over (the offsets that it uses) x INPUTS, so narrow layers pack several offsets into
// a step. A thread copies the same chunk of every LINES-th line. Its loads have no branches: an absent chunk
// is read from a place that exists, and replaced by zeros on its way to LDS.

#include "../kernels-common/convolution/convolution.h"
#include "matrix_tile.h"

constexpr int LINES = THREADS / LINE_CHUNKS;
constexpr int ROW_FETCHES = BLOCK_ROWS / LINES, COLUMN_FETCHES = DIVIDE_UP(BLOCK_COLUMNS, LINES);
static_assert(INPUTS % 16 == 0 && BLOCK_ROWS % LINES == 0, "the host's tiling");

// Where a thread's chunk lies in the reduction: at `channel` of the lowest offset that is left in `mask`.
struct Cursor {
    uint mask, channel;
};

// Moves a cursor on by at most DEPTH elements.
DEVICE void advance(Cursor& cursor, uint elements) {
    cursor.channel += elements;
    UNROLL for (int i = 0; i < DIVIDE_UP(DEPTH, INPUTS); i++)
        if (cursor.channel >= INPUTS) cursor.channel -= INPUTS, cursor.mask &= cursor.mask - 1;
}

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    SHARED Chunk stages[STAGES][STAGE_CHUNKS];
    const Tile tile = own_tile();
    const uint chunk = THREAD % LINE_CHUNKS, first_line = THREAD / LINE_CHUNKS;
    const Element* features = (has_duplicates(links) ? merged : input) + tile.group * INPUTS;
    const Element* taps = weight + (u64)tile.group * OUTPUTS * OFFSETS * INPUTS;
    Sums sums[DOWN][ACROSS] = {};

    NO_UNROLL for (int word = 0; word < MASK_WORDS; word++) {
        const uint mask = tile_mask(masks, pitch, tile.first_slot, word);
        if (mask == 0) continue;
        Cursor cursor = {mask, 0};
        // Past the last offset the loads fall back on the first, since only those in the mask have sources.
        const auto offset = [&] { return word * 32 + lowest_bit(cursor.mask ? cursor.mask : mask); };

        // A step's sources are read one step before its features.
        int next_sources[ROW_FETCHES];
        const auto look_ahead = [&](uint elements) {
            advance(cursor, elements);
            const int* own = sources + (u64)offset() * pitch + tile.first_slot + first_line;
            UNROLL for (int i = 0; i < ROW_FETCHES; i++) next_sources[i] = own[i * LINES];
        };

        Chunk row_chunks[ROW_FETCHES], column_chunks[COLUMN_FETCHES];
        bool has_offset, has_source[ROW_FETCHES];
        const auto fetch = [&] {
            has_offset = cursor.mask != 0;
            UNROLL for (int i = 0; i < ROW_FETCHES; i++) {
                has_source[i] = next_sources[i] >= 0;
                row_chunks[i] =
                    *(const Chunk*)(features + (uint)max(next_sources[i], 0) * INPUT_WIDTH + cursor.channel);
            }
            UNROLL for (int i = 0; i < COLUMN_FETCHES; i++) {
                // Columns past the last are never stored, so they may repeat it.
                const uint column = min(tile.first_column + first_line + i * LINES, (uint)OUTPUTS - 1);
                column_chunks[i] = *(const Chunk*)(taps + ((u64)column * OFFSETS + offset()) * INPUTS + cursor.channel);
            }
            look_ahead(DEPTH);
        };
        const auto stash = [&](Chunk* stage) {
            UNROLL for (int i = 0; i < ROW_FETCHES; i++)
                stage[place_of(first_line + i * LINES, chunk)] =
                    chunk_or_zeros(has_offset && has_source[i], row_chunks[i]);
            UNROLL for (int i = 0; i < COLUMN_FETCHES; i++)
                if (BLOCK_COLUMNS % LINES == 0 || first_line + i * LINES < BLOCK_COLUMNS)
                    stage[place_of(BLOCK_ROWS + first_line + i * LINES, chunk)] =
                        chunk_or_zeros(has_offset, column_chunks[i]);
        };

        look_ahead(chunk * CHUNK);
        reduce(stages, DIVIDE_UP(popcount(mask) * INPUTS, DEPTH), fetch, stash, sums);
    }

    UNROLL for (int i = 0; i < DOWN; i++) {
        const int target = target_of(order, rows, tile.first_slot + lane_row() + 16 * i);
        for_each_four(sums[i],
                      [&](uint column, float* four) { store_four_results(CHAIN, target, tile, column, four); });
    }
}
