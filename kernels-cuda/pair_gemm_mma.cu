// The weight gradient with mma.sync, from sm_75 on. INPUTS and OUTPUTS are whole chunks.
//
// A stage holds one turn: for each of DEPTH pairs, the tile's channels of the upstream row and then those
// of the input row. The reduction runs down those lines, so operands are transposed as they are loaded. The
// padding of a line keeps such loads free of bank conflicts. A word for `share_of` follows the stages.

#include "pair_gemm.cuh"

constexpr int LINE = (BLOCK_ROWS + BLOCK_COLUMNS + 8) * sizeof(Element), STAGE_BYTES = DEPTH * LINE;
constexpr int BANDS = REGISTER_ROWS / 16, WARPS_ACROSS = BLOCK_COLUMNS / REGISTER_COLUMNS;

// The neighbouring threads that copy one pair's rows, and the pairs that each thread serves in a turn.
constexpr int ROW_CHUNKS = BLOCK_ROWS / CHUNK, COLUMN_CHUNKS = BLOCK_COLUMNS / CHUNK;
constexpr int LANES = (ROW_CHUNKS | COLUMN_CHUNKS) % 8 == 0 ? 8 : (ROW_CHUNKS | COLUMN_CHUNKS) % 4 == 0 ? 4 : 2;
constexpr int SERVED = DEPTH * LANES / THREADS;
static_assert(SERVED * THREADS == DEPTH * LANES, "the host's tiling");
static_assert(STAGES * STAGE_BYTES + sizeof(uint) == SHARED_BYTES, "the host's size of shared memory");

// Copies a thread's chunks of one row, whose tile starts at channel `first` of CHANNELS.
template <int CHUNKS, int CHANNELS>
DEVICE void copy_row(uint line, const Element* features, int row, uint group, uint first) {
    const char* from = advanced<GROUPS * CHANNELS * sizeof(Element)>(
        features + group * CHANNELS + first + THREAD % LANES * CHUNK, row);
    UNROLL for (int i = 0; i < CHUNKS; i += LANES) {
        const uint chunk = i + THREAD % LANES;
        // Channels past the last are never stored, so they may hold anything.
        if (CHANNELS % (CHUNKS * CHUNK) == 0 || first + chunk * CHUNK < CHANNELS)
            copy_chunk(line + chunk * 16, from + i * 16, row >= 0);
    }
}

// Loads 16 channels of one slice of pairs as an operand. The two operands order their matrices differently.
template <bool IS_A>
DEVICE void load_operand(uint (&to)[4], uint address) {
    const uint lane = THREAD % 32;
#if TYPE == F32
    UNROLL for (int j = 0; j < 4; j++) {
        const uint pair = (IS_A ? j / 2 : j % 2) * 4 + lane % 4, channel = (IS_A ? j % 2 : j / 2) * 8 + lane / 4;
        asm volatile("ld.shared.u32 %0, [%1];" : "=r"(to[j]) : "r"(address + pair * LINE + channel * 4) : "memory");
    }
#else
    const uint j = lane / 8;
    load_matrices_transposed(to,
                             address + ((IS_A ? j / 2 : j % 2) * 8 + lane % 8) * LINE + (IS_A ? j % 2 : j / 2) * 16);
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
                const uint line = base + turn % STAGES * STAGE_BYTES + place(i) * LINE;
                copy_row<ROW_CHUNKS, OUTPUTS>(line, upstream, served[i].y, tile.group, tile.first_output);
                copy_row<COLUMN_CHUNKS, INPUTS>(line + ROW_CHUNKS * 16, input, served[i].x, tile.group,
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
            const uint slice = base + turn % STAGES * STAGE_BYTES + pair * LINE;
            products.add_slice(
                [&](uint(&to)[4], int row) { load_operand<true>(to, slice + (first_row + row) * sizeof(Element)); },
                [&](uint(&to)[4], int column) {
                    load_operand<false>(to, slice + (BLOCK_ROWS + first_column + column) * sizeof(Element));
                });
        }
    }

    store_partials<BANDS>(products.total(), partials, tile, first_row, 16, first_column);
}
