// The weight gradient with wgmma, on sm_90a. INPUTS and OUTPUTS are whole chunks.
//
// A stage holds one turn, as panels of 64 channels: those of the upstream rows, then those of the input rows.
// A panel has a line of 128 swizzled bytes for each of DEPTH pairs, and the reduction runs down the lines.
// Each warpgroup owns REGISTER_ROWS outputs, a panel at a time. A word for `share_of` follows the stages.

#include "pair_gemm.cuh"
#include "wgmma.cuh"

constexpr int PANEL_BYTES = DEPTH * 128, ROW_PANELS = BLOCK_ROWS / 64, COLUMN_PANELS = DIVIDE_UP(BLOCK_COLUMNS, 64);
constexpr int STAGE_BYTES = (ROW_PANELS + COLUMN_PANELS) * PANEL_BYTES, BANDS = REGISTER_ROWS / 64;

// Eight threads copy a line, and each serves this many pairs in a turn.
constexpr int SERVED = DEPTH * 8 / THREADS;
static_assert(SERVED * THREADS == DEPTH * 8 && REGISTER_COLUMNS == BLOCK_COLUMNS, "the host's tiling");
static_assert(STAGES * STAGE_BYTES + sizeof(uint) == SHARED_BYTES, "the host's size of shared memory");

// With stages to spare, one turn's products stay in flight across the next turn's barrier.
constexpr int LAG = STAGES >= 4 ? 1 : 0, AHEAD = STAGES - 1 - LAG;

// Copies a thread's chunk of each panel of one row, whose tile of WIDTH starts at channel `first` of CHANNELS.
template <int WIDTH, int CHANNELS>
DEVICE void copy_row(uint to, const Element* features, int row, uint group, uint first) {
    const uint own = THREAD % 8 * CHUNK;
    const char* from = advanced<GROUPS * CHANNELS * sizeof(Element)>(features + group * CHANNELS + first + own, row);
    UNROLL for (int panel = 0; panel * 64 < WIDTH; panel++) {
        // Channels past the last are never stored, so they may hold anything.
        if ((WIDTH % 64 == 0 && CHANNELS % WIDTH == 0) || panel * 64 + own < min((uint)WIDTH, CHANNELS - first))
            copy_chunk(to + panel * PANEL_BYTES, from + panel * 128, row >= 0);
    }
}

KERNEL(THREADS) weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    const Tile tile = own_tile();
    const Share share = share_of(WORKERS, tile.worker, (uint*)(shared_memory + STAGES * STAGE_BYTES));
    const uint base = shared_address(shared_memory), own_chunk = base + swizzled(THREAD / 8, THREAD % 8);
    const uint first_panel = THREADS == 128 ? 0 : warp_uniform(THREAD / 128) * BANDS;

    // A turn's pairs are read one turn before its rows.
    int2 served[SERVED];
    const auto read_pairs = [&](uint turn) {
        UNROLL for (int i = 0; i < SERVED; i++) served[i] = pair_at(pairs, share, turn, (i * THREADS + THREAD) / 8);
    };
    const auto gather = [&](uint turn) {
        if (turn < share.turns) {
            UNROLL for (int i = 0; i < SERVED; i++) {
                const uint to = own_chunk + turn % STAGES * STAGE_BYTES + i * THREADS * 16;
                copy_row<BLOCK_ROWS, OUTPUTS>(to, upstream, served[i].y, tile.group, tile.first_output);
                copy_row<BLOCK_COLUMNS, INPUTS>(to + ROW_PANELS * PANEL_BYTES, input, served[i].x, tile.group,
                                                tile.first_input);
            }
            read_pairs(turn + 1);
        }
        commit_copies();
    };

    Sums<BANDS> sums = {};
    read_pairs(0);
    NO_UNROLL for (uint turn = 0; turn < AHEAD; turn++) gather(turn);
    NO_UNROLL for (uint turn = 0; turn < share.turns; turn++) {
        await_copies<AHEAD - 1>();
        publish_copies();
        BARRIER();
        const uint stage = base + turn % STAGES * STAGE_BYTES;
        const uint a = describe(stage + first_panel * PANEL_BYTES, PANEL_BYTES),
                   b = describe(stage + ROW_PANELS * PANEL_BYTES, PANEL_BYTES);
        begin_products();
        UNROLL for (int pair = 0; pair < DEPTH; pair += 16)
            UNROLL for (int band = 0; band < BANDS; band++)
                wgmma(sums[band], a + band * PANEL_BYTES / 16 + pair * 8, b + pair * 8);
        commit_products();
        gather(turn + AHEAD);
        await_products<LAG>();
    }
    await_products<0>();
    pin<BANDS>(sums);
    store_partials<BANDS>(sums, partials, tile, first_panel * 64 + THREAD / 32 % 4 * 16, 64, 0);
}
