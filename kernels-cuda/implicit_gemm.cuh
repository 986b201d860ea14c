// What the implicit GEMMs share: gathering operands into shared memory, and storing the results.
//
// A tile's reduction runs over (the offsets that it uses) x INPUTS, in steps of 128 bytes, so that narrow
// layers pack several offsets into a step. INPUTS is a whole number of matrix instructions.
//
// Shared memory holds STAGES stages, then the lists below. A stage is BLOCK_ROWS rows of features and
// BLOCK_COLUMNS rows of weights, 128 bytes each, with piece p of row r at place p ^ r % 8. The results later
// pass through the same space.

constexpr int FEATURE_BYTES = BLOCK_ROWS * 128, STAGE_BYTES = FEATURE_BYTES + BLOCK_COLUMNS * 128;
constexpr int RESULT_PITCH = BLOCK_COLUMNS + 8, RESULT_BYTES = BLOCK_ROWS * RESULT_PITCH * 4;
constexpr int LISTS_START = STAGES * STAGE_BYTES > RESULT_BYTES ? STAGES * STAGE_BYTES : RESULT_BYTES;
constexpr int LISTED = OFFSETS < 32 ? OFFSETS : 32;
static_assert(DEPTH == 8 * PIECE && INPUTS % (2 * PIECE) == 0 && 2 * BLOCK_ROWS % THREADS == 0, "the host's tiling");

struct Lists {
    int targets[BLOCK_ROWS];
    int offsets[32];  // those of one mask word that the tile uses
    int sources[LISTED][BLOCK_ROWS];
};

DEVICE Lists& lists() { return *(Lists*)(shared_memory + LISTS_START); }

DEVICE uint swizzled(uint row, uint piece) { return row * 128 + ((piece ^ row % 8) << 4); }

// Fills the lists for the offsets in one mask word.
DEVICE void list_offsets(const int* sources, uint pitch, uint first_slot, int word, uint mask) {
    const auto rank = [&](uint bit) { return popcount(mask & ((1u << bit) - 1)); };
    if (THREAD < 32 && mask >> THREAD & 1) lists().offsets[rank(THREAD)] = word * 32 + THREAD;
    UNROLL for (int pass = 0; pass < DIVIDE_UP(LISTED * BLOCK_ROWS / 4, THREADS); pass++) {
        const uint i = pass * THREADS + THREAD, bit = i / (BLOCK_ROWS / 4), row = i % (BLOCK_ROWS / 4) * 4;
        if (bit < LISTED && mask >> bit & 1)
            copy_piece(shared_address(&lists().sources[rank(bit)][row]), sources + (u64)(word * 32 + bit) * pitch + first_slot + row, true);
    }
    commit_copies();
    await_copies<0>();
    BARRIER();
}

// Starts the copies of one step. A thread takes one piece of four neighbouring rows at a time.
DEVICE void gather_step(const Element* input, const Element* weight, uint columns, uint used, uint step) {
    const uint stage = shared_address(shared_memory) + step % STAGES * STAGE_BYTES, piece = THREAD % 8;
    const uint k = step * DEPTH + piece * PIECE, channel = k % INPUTS;
    const bool live = k / INPUTS < used;
    const uint rank = live ? k / INPUTS : 0;
    UNROLL for (int pass = 0; pass < 2 * BLOCK_ROWS / THREADS; pass++) {
        const uint first = (pass * THREADS + THREAD) / 8 * 4;
        const int4 four = *(const int4*)&lists().sources[rank][first];
        const int rows[4] = {four.x, four.y, four.z, four.w};
        UNROLL for (int i = 0; i < 4; i++)
            copy_piece(stage + swizzled(first + i, piece), input + (uint)max(rows[i], 0) * INPUT_WIDTH + channel, live && rows[i] >= 0);
    }
    const Element* taps = weight + (u64)lists().offsets[rank] * INPUTS + channel;
    UNROLL for (int pass = 0; pass < DIVIDE_UP(BLOCK_COLUMNS * 8, THREADS); pass++) {
        const uint column = pass * (THREADS / 8) + THREAD / 8;
        // Columns past the last are never stored, so their rows may hold anything.
        if ((BLOCK_COLUMNS * 8 % THREADS == 0 && OUTPUTS % BLOCK_COLUMNS == 0) || column < columns)
            copy_piece(stage + FEATURE_BYTES + swizzled(column, piece), taps + column * ((u64)OFFSETS * INPUTS), live);
    }
}

// Runs a tile's whole reduction, with the copies AHEAD steps before the products.
//
// For each step `unit.admit()` follows the thread's copies, `unit.start(stage)` follows everyone's, and
// `unit.finish()` must leave at most STAGES - 1 - AHEAD stages in use. `unit.drain()` must leave none.
template <int AHEAD, class Unit>
DEVICE void reduce(Unit& unit, Tile tile, const Element* input, const Element* weight, const int* sources,
                   const int* order, const uint* masks, uint rows, uint pitch) {
    const uint columns = min((uint)BLOCK_COLUMNS, OUTPUTS - tile.first_column);
    input += tile.group * INPUTS;
    weight += ((u64)tile.group * OUTPUTS + tile.first_column) * OFFSETS * INPUTS;
    uint mask = tile_mask(masks, pitch, tile.first_slot, 0);
    for (uint row = THREAD; row < BLOCK_ROWS; row += THREADS) lists().targets[row] = target_of(order, rows, tile.first_slot + row);

    _Pragma("unroll 1") for (int word = 0; word < MASK_WORDS; word++) {
        if (word > 0) mask = tile_mask(masks, pitch, tile.first_slot, word);
        const uint used = popcount(mask), steps = DIVIDE_UP(used * INPUTS, DEPTH);
        const auto gather = [&](uint step) {
            if (step < steps) gather_step(input, weight, columns, used, step);
            commit_copies();
        };
        list_offsets(sources, pitch, tile.first_slot, word, mask);
        _Pragma("unroll 1") for (uint step = 0; step < AHEAD; step++) gather(step);
        _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
            await_copies<AHEAD - 1>();
            unit.admit();
            BARRIER();
            unit.start(shared_address(shared_memory) + step % STAGES * STAGE_BYTES);
            gather(step + AHEAD);
            unit.finish();
        }
        unit.drain();
        BARRIER();
    }
}

// Applies the epilogue and stores a tile, through shared memory so that each row leaves in wide stores.
//
// The warp's first band starts at `first_row` and `first_column`, and its others follow `band_step` rows apart.
template <int BANDS>
DEVICE void store_tile(const Sums<BANDS>& sums, uint first_row, uint band_step, uint first_column, Tile tile, EPILOGUE_PARAMETERS) {
    float* results = (float*)shared_memory;
    float* own = results + (first_row + THREAD % 32 / 4) * RESULT_PITCH + first_column + THREAD % 4 * 2;
    UNROLL for (int band = 0; band < BANDS; band++)
        UNROLL for (int i = 0; i < REGISTER_COLUMNS / 4; i++)
            *(float2*)(own + (band * band_step + i % 2 * 8) * RESULT_PITCH + i / 2 * 8) = float2{sums[band][2 * i], sums[band][2 * i + 1]};
    BARRIER();
    _Pragma("unroll 2") for (uint i = THREAD; i < BLOCK_ROWS * BLOCK_COLUMNS / 4; i += THREADS) {
        const uint row = i / (BLOCK_COLUMNS / 4), column = i % (BLOCK_COLUMNS / 4) * 4;
        const float4 four = *(const float4*)(results + row * RESULT_PITCH + column);
        float values[4] = {four.x, four.y, four.z, four.w};
        store_four_results(EPILOGUE, lists().targets[row], tile, column, values);
    }
}
