// The weight gradient with MFMA or WMMA. INPUTS and OUTPUTS are whole chunks.
//
// A step is one turn of DEPTH pairs, and a line is one channel of them: of the upstream rows for the block's
// rows, and of the input rows for its columns. Features lie the other way round in memory, so a thread loads
// a patch, which is one chunk from each of four pairs, and transposes it in registers.

#include "../kernels-common/convolution/weight_gradient.h"
#include "matrix_tile.h"

constexpr int FOURS = DEPTH / 4, PATCHES = FOURS * (BLOCK_ROWS + BLOCK_COLUMNS) / CHUNK,
              FETCHES = DIVIDE_UP(PATCHES, THREADS);
static_assert(INPUTS % CHUNK == 0 && OUTPUTS % CHUNK == 0 && THREADS % FOURS == 0, "the host's tiling");

typedef uint HalfChunk __attribute__((vector_size(8)));

// Joins one element of two chunks in a word.
DEVICE uint join(Chunk low, Chunk high, int element) {
    const uint a = low[element / 2], b = high[element / 2];
    return element % 2 ? a >> 16 | (b & 0xFFFF0000u) : (a & 0xFFFFu) | b << 16;
}

KERNEL(THREADS) weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    SHARED Chunk stages[STAGES][STAGE_CHUNKS];
    const Tile tile = own_tile();
    // The second stage is not written until after another barrier, so it can lend the word.
    const Share share = share_of(WORKERS, tile.worker, (uint*)stages[1]);
    const uint four = THREAD % FOURS;
    const auto first_line = [](int patch) { return (patch * THREADS + THREAD) / FOURS * CHUNK; };

    // A turn's pairs are read one turn before its rows.
    int2 next_pairs[4];
    uint turn = 0;
    const auto look_ahead = [&] {
        UNROLL for (int j = 0; j < 4; j++) next_pairs[j] = pair_at(pairs, share, turn, 4 * four + j);
        turn++;
    };

    // The loads have no branches. Channels past the last are never stored, so they may repeat it.
    Chunk patches[FETCHES][4];
    bool has_pair[4];
    const auto fetch = [&] {
        UNROLL for (int i = 0; i < FETCHES; i++) {
            const bool is_upstream = first_line(i) < BLOCK_ROWS;
            const uint channels = is_upstream ? OUTPUTS : INPUTS;
            const uint channel = first_line(i) + (is_upstream ? tile.first_output : tile.first_input - BLOCK_ROWS);
            const Element* from =
                (is_upstream ? upstream : input) + tile.group * channels + min(channel, channels - CHUNK);
            UNROLL for (int j = 0; j < 4; j++) {
                const int source = next_pairs[j].x, target = next_pairs[j].y;
                has_pair[j] = source >= 0;
                patches[i][j] =
                    *(const Chunk*)(from + (u64)(uint)max(is_upstream ? target : source, 0) * (GROUPS * channels));
            }
        }
        look_ahead();
    };
    const auto stash = [&](Chunk* stage) {
        UNROLL for (int i = 0; i < FETCHES; i++) {
            if (PATCHES % THREADS != 0 && first_line(i) >= BLOCK_ROWS + BLOCK_COLUMNS) continue;
            Chunk patch[4];
            UNROLL for (int j = 0; j < 4; j++) patch[j] = chunk_or_zeros(has_pair[j], patches[i][j]);
            UNROLL for (int c = 0; c < CHUNK; c++)
                ((HalfChunk*)&stage[place_of(first_line(i) + c, four / 2)])[four % 2] =
                    HalfChunk{join(patch[0], patch[1], c), join(patch[2], patch[3], c)};
        }
    };

    Sums sums[DOWN][ACROSS] = {};
    look_ahead();
    reduce(stages, share.turns, fetch, stash, sums);

    UNROLL for (int i = 0; i < DOWN; i++) {
        const uint output = tile.first_output + lane_row() + 16 * i;
        for_each_four(sums[i], [&](uint column, const float* four) {
            const uint channel = tile.first_input + column;
            if (output < OUTPUTS && channel < INPUTS)
                *(float4*)partial_at(partials, tile, output, channel) = float4{four[0], four[1], four[2], four[3]};
        });
    }
}
