// The weight gradient with mma.sync, from sm_75 on. INPUTS and OUTPUTS are whole chunks.
//
// A stage holds one turn, as a panel of the upstream rows and then one of the input rows. A panel has a line of the
// tile's channels for each of DEPTH pairs. The reduction runs down those lines, so operands are transposed as they are
// loaded. A word for `share_of` follows the stages.

#include "pair_gemm.cuh"

constexpr int INPUTS_START = DEPTH * BLOCK_ROWS * sizeof(Element);
constexpr int STAGE_BYTES = INPUTS_START + DEPTH * BLOCK_COLUMNS * sizeof(Element);
constexpr int BANDS = REGISTER_ROWS / 16, WARPS_ACROSS = BLOCK_COLUMNS / REGISTER_COLUMNS;

// The neighbouring threads that copy one pair's rows, and the pairs that each thread serves in a turn.
constexpr int ROW_CHUNKS = BLOCK_ROWS / CHUNK, COLUMN_CHUNKS = BLOCK_COLUMNS / CHUNK;
constexpr int LANES = (ROW_CHUNKS | COLUMN_CHUNKS) % 8 == 0 ? 8 : (ROW_CHUNKS | COLUMN_CHUNKS) % 4 == 0 ? 4 : 2;
constexpr int SERVED = DEPTH * LANES / THREADS;
static_assert(SERVED * THREADS == DEPTH * LANES, "the host's tiling");
static_assert(STAGES * STAGE_BYTES + sizeof(uint) == SHARED_BYTES, "the host's size of shared memory");

// Where a chunk lies in a panel whose lines have CHUNKS, so that an operand's loads fall in different banks. Padding
// would do that too, but a copy whose two ends are aligned differently takes more requests to the L2 cache.
template <int CHUNKS>
DEVICE uint place_of(uint line, uint chunk) {
    constexpr uint SPAN = CHUNKS % 8 == 0 ? 8 : CHUNKS % 4 == 0 ? 4 : 2;
    // A load of floats takes two chunks of each of four lines, and any other one chunk of each of eight.
    const uint turn = line / (8 / SPAN) * (TYPE == F32 ? 2 : 1) % SPAN;
    return (line * CHUNKS + (chunk ^ turn)) * 16;
}

// Copies a thread's chunks of one row, whose tile starts at channel `first` of CHANNELS.
template <int CHUNKS, int CHANNELS>
DEVICE void copy_row(uint panel, uint line, const Element* features, int row, uint group, uint first) {
    const char* from = advanced<GROUPS * CHANNELS * sizeof(Element)>(
        features + group * CHANNELS + first + THREAD % LANES * CHUNK, row);
    UNROLL for (int i = 0; i < CHUNKS; i += LANES) {
        const uint chunk = i + THREAD % LANES;
        // Channels past the last are never stored, so they may hold anything.
        if (CHANNELS % (CHUNKS * CHUNK) == 0 || first + chunk * CHUNK < CHANNELS)
            copy_chunk(panel + place_of<CHUNKS>(line, chunk), from + i * 16, row >= 0);
    }
}

// Loads 16 channels of one slice of pairs as an operand. The two operands order their matrices differently.
template <bool IS_A>
DEVICE void load_operand(uint (&to)[4], uint panel, uint first_pair, uint first_channel) {
    constexpr int CHUNKS = IS_A ? ROW_CHUNKS : COLUMN_CHUNKS;
    const uint lane = THREAD % 32;
    panel += first_pair * CHUNKS * 16;
#if TYPE == F32
    UNROLL for (int j = 0; j < 4; j++) {
        const uint pair = (IS_A ? j / 2 : j % 2) * 4 + lane % 4,
                   channel = first_channel + (IS_A ? j % 2 : j / 2) * 8 + lane / 4;
        const uint address = panel + place_of<CHUNKS>(pair, channel / CHUNK) + channel % CHUNK * 4;
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(to[j]) : "r"(address) : "memory");
    }
#else
    const uint j = lane / 8, pair = (IS_A ? j / 2 : j % 2) * 8 + lane % 8;
    load_matrices_transposed(to, panel + place_of<CHUNKS>(pair, first_channel / CHUNK + (IS_A ? j % 2 : j / 2)));
#endif
}

KERNEL(THREADS) weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    const Tile tile = own_tile();
    const Share share = share_of(WORKERS, tile.worker, (uint*)(shared_memory + STAGES * STAGE_BYTES));
    const uint base = shared_address(shared_memory);
    const uint first_row = THREAD / 32 / WARPS_ACROSS * REGISTER_ROWS,
               first_column = THREAD / 32 % WARPS_ACROSS * REGISTER_COLUMNS;

    // A turn's pairs are read one turn before its rows.
    int2 served[SERVED];
    const auto place = [](int i) { return (i * THREADS + THREAD) / LANES; };
    const auto read_pairs = [&](uint turn) {
        UNROLL for (int i = 0; i < SERVED; i++) served[i] = pair_at(pairs, share, turn, place(i));
    };
    const auto gather = [&](uint turn) {
        if (turn < share.turns) {
            UNROLL for (int i = 0; i < SERVED; i++) {
                const uint stage = base + turn % STAGES * STAGE_BYTES;
                copy_row<ROW_CHUNKS, OUTPUTS>(stage, place(i), upstream, served[i].y, tile.group, tile.first_output);
                copy_row<COLUMN_CHUNKS, INPUTS>(stage + INPUTS_START, place(i), input, served[i].x, tile.group,
                                                tile.first_input);
            }
            read_pairs(turn + 1);
        }
        commit_copies();
    };

    Products<BANDS> products;
    read_pairs(0);
    for (uint turn = 0; turn < STAGES - 1; turn++) gather(turn);
    for (uint turn = 0; turn < share.turns; turn++) {
        await_copies<STAGES - 2>();
        BARRIER();
        gather(turn + STAGES - 1);
        SLICES_UNROLLED for (int pair = 0; pair < DEPTH; pair += 2 * CHUNK) {
            const uint stage = base + turn % STAGES * STAGE_BYTES;
            products.add_slice([&](uint(&to)[4], int row) { load_operand<true>(to, stage, pair, first_row + row); },
                               [&](uint(&to)[4], int column) {
                                   load_operand<false>(to, stage + INPUTS_START, pair, first_column + column);
                               });
        }
    }

    store_partials<BANDS>(products.total(), partials, tile, first_row, 16, first_column);
}
