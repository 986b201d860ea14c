// The weight gradient with MFMA or WMMA. INPUTS and OUTPUTS are whole chunks.
//
// A step is one turn of DEPTH pairs, and a line is one channel of them: of the upstream rows for the block's
// rows, and of the input rows for its columns. Features lie the other way round in memory, so a thread loads
// a patch, which is one chunk from each of four pairs, and transposes it in registers.

#include "../kernels-common/convolution/weight_gradient.h"
#include "matrix_tile.h"

constexpr int FOURS = DEPTH / 4, PATCHES = FOURS * (BLOCK_ROWS + BLOCK_COLUMNS) / CHUNK,
              FETCHES = DIVIDE_UP(PATCHES, THREADS);
static_assert(INPUTS % CHUNK == 0 && OUTPUTS % CHUNK == 0 && THREADS % FOURS == 0 && WAVE_SPLITS == 1 && !NARROW,
              "the host's tiling");

// Joins one 16-bit element of two chunks in a word.
DEVICE uint join(Chunk low, Chunk high, int element) {
    return __builtin_amdgcn_perm(high[element / 2], low[element / 2], element % 2 ? 0x07060302 : 0x05040100);
}

// The loader of pipeline.h. No load is under a branch, since the compiler could then not count those in flight, and
// would wait for them all.
struct Transposer : RegisterLoader {
    const int* pairs;
    Share share;
    const Element* features[FETCHES];
    int next_rows[FETCHES][4];
    uint next_count;
    Chunk patches[SETS][FETCHES][4];

    static METHOD uint four() { return THREAD % FOURS; }
    static METHOD uint first_line(int fetch) { return (fetch * THREADS + THREAD) / FOURS * CHUNK; }
    static METHOD bool is_upstream(int fetch) { return first_line(fetch) < BLOCK_ROWS; }
    static METHOD uint channels(int fetch) { return is_upstream(fetch) ? OUTPUTS : INPUTS; }

    // The share must have a turn.
    METHOD Transposer(Stages& stages, Tile tile, const Element* input, const Element* upstream, const int2* pairs,
                      Share share)
        : RegisterLoader{stages}, pairs((const int*)pairs), share(share) {
        UNROLL for (int i = 0; i < FETCHES; i++) {
            const uint channel = first_line(i) + (is_upstream(i) ? tile.first_output : tile.first_input - BLOCK_ROWS);
            // Channels past the last are never stored, so they may repeat it.
            features[i] =
                (is_upstream(i) ? upstream : input) + tile.group * channels(i) + min(channel, channels(i) - CHUNK);
        }
        look_ahead(0);
    }

    // A turn's pairs are read one turn before its rows. Those past the end repeat the last.
    METHOD void look_ahead(uint turn) {
        const uint first = share.first + min(turn, share.turns - 1) * share.step, left = share.end - first;
        next_count = turn < share.turns ? left : 0;
        UNROLL for (int i = 0; i < FETCHES; i++)
            UNROLL for (int j = 0; j < 4; j++)
                next_rows[i][j] = (pairs + 2 * (u64)first)[2 * min(4 * four() + j, left - 1) + is_upstream(i)];
    }

    METHOD void start(uint turn, uint set) {
        const Chunk* patch_at[FETCHES][4];
        UNROLL for (int i = 0; i < FETCHES; i++)
            UNROLL for (int j = 0; j < 4; j++)
                patch_at[i][j] = chunk_at(4 * four() + j < next_count,
                                          features[i] + (u64)(uint)next_rows[i][j] * (GROUPS * channels(i)));
        // Loads end in order. These go first, so that the next turn can start while this one is still on its way.
        look_ahead(turn + 1);
        keep_order();
        UNROLL for (int i = 0; i < FETCHES; i++)
            UNROLL for (int j = 0; j < 4; j++) patches[set][i][j] = *patch_at[i][j];
    }

    METHOD void land(uint place, uint set) const {
        Chunk* stage = address(place);
        UNROLL for (int i = 0; i < FETCHES; i++) {
            if (PATCHES % THREADS != 0 && first_line(i) >= BLOCK_ROWS + BLOCK_COLUMNS) continue;
            const Chunk* patch = patches[set][i];
            UNROLL for (int c = 0; c < CHUNK; c++) {
#if TYPE == F32
                stage[place_of(first_line(i) + c, four())] = Chunk{patch[0][c], patch[1][c], patch[2][c], patch[3][c]};
#else
                ((HalfChunk*)&stage[place_of(first_line(i) + c, four() / 2)])[four() % 2] =
                    HalfChunk{join(patch[0], patch[1], c), join(patch[2], patch[3], c)};
#endif
            }
        }
    }
};

MATRIX_KERNEL weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    SHARED Stages stages;
    const Tile tile = own_tile();
    // The second stage is not written until after another barrier, so it can lend the word.
    Share share = share_of(WORKERS, tile.worker, (uint*)&stages.chunks[STAGE_CHUNKS]);
    share = {uniform(share.first), uniform(share.step), uniform(share.end), uniform(share.turns)};
    Wave wave;
    if (share.turns > 0) {
        Transposer transposer(stages, tile, input, upstream, pairs, share);
        run_pipeline(transposer, wave, share.turns);
    }

    UNROLL for (int i = 0; i < DOWN; i++) {
        const uint output = tile.first_output + wave.row(i);
        wave.for_each_four(i, [&](uint column, const float* four) {
            const uint channel = tile.first_input + column;
            if (output < OUTPUTS && channel < INPUTS)
                *(float4*)partial_at(partials, tile, output, channel) = float4{four[0], four[1], four[2], four[3]};
        });
    }
}
