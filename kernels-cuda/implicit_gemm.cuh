// What the implicit GEMMs share: gathering operands into shared memory, and storing the results.
//
// A tile's reduction runs over (the offsets that it uses) x SPAN, in steps of 128 bytes, so that narrow layers pack
// several offsets into a step. INPUTS is whole chunks. For floats, zeros fill its span up to whole matrix instructions.
//
// Shared memory holds STAGES stages, then the lists below. A stage is BLOCK_ROWS rows of features and
// WEIGHT_ROWS rows of weights, 128 bytes each, with chunk p of row r at place p ^ r % 8. It has room for
// WEIGHT_PARTS times those weights. The results later pass through the same space.
//
// On Hopper a cluster of SPLITS work-groups may share a tile, so that a small layer fills the device. Each takes
// every SPLITS-th offset, and then adds up and stores some of the rows.

#pragma once

#include "../kernels-common/convolution/convolution.h"
#include "../kernels-common/convolution/pipeline.h"
#include "ptx.cuh"

// The rows that hold so many output channels of the weight.
constexpr uint weight_rows(uint columns) { return TWO_OF_FOUR ? columns / 16 * 10 : columns; }

constexpr int WEIGHT_ROWS = weight_rows(BLOCK_COLUMNS);
constexpr int FEATURE_BYTES = BLOCK_ROWS * 128, STAGE_BYTES = FEATURE_BYTES + WEIGHT_PARTS * WEIGHT_ROWS * 128;
constexpr int RESULT_PITCH = BLOCK_COLUMNS + (TWO_OF_FOUR ? 4 : 8), RESULT_BYTES = BLOCK_ROWS * RESULT_PITCH * 4;
constexpr int RING_BYTES = STAGES * STAGE_BYTES, LISTS_START = RING_BYTES > RESULT_BYTES ? RING_BYTES : RESULT_BYTES;
constexpr int LISTED = OFFSETS < 32 ? OFFSETS : 32;
constexpr int SPAN = TYPE == I8 ? INPUTS : DIVIDE_UP(INPUTS, 2 * CHUNK) * 2 * CHUNK;
static_assert(DEPTH == 8 * CHUNK && INPUTS % CHUNK == 0 && 2 * BLOCK_ROWS % THREADS == 0 && THREADS % 64 == 0,
              "the host's tiling");

struct Lists {
    int targets[BLOCK_ROWS];
    int offsets[32]; // those of one mask word that the tile uses
    int sources[LISTED][BLOCK_ROWS];
};

static_assert(LISTS_START + sizeof(Lists) == SHARED_BYTES, "the host's size of shared memory");

DEVICE Lists& lists() { return *(Lists*)(shared_memory + LISTS_START); }

#if SPLITS > 1
#define CLUSTER __attribute__((cluster_dims(SPLITS, 1, 1)))
#else
#define CLUSTER
#endif

// Fills the lists for the offsets in one mask word.
DEVICE void list_offsets(const int* sources, uint pitch, uint first_slot, int word, uint mask) {
    const auto rank = [&](uint bit) { return popcount(mask & ((1u << bit) - 1)); };
    if (THREAD < 32 && mask >> THREAD & 1) lists().offsets[rank(THREAD)] = word * 32 + THREAD;
    const uint row = THREAD % (BLOCK_ROWS / 4) * 4;
    NO_UNROLL for (uint bit = THREAD / (BLOCK_ROWS / 4); bit < LISTED; bit += THREADS / (BLOCK_ROWS / 4)) {
        if (mask >> bit & 1)
            copy_chunk(shared_address(&lists().sources[rank(bit)][row]),
                       sources + (u64)(word * 32 + bit) * pitch + first_slot + row, true);
    }
    await_all_copies();
    BARRIER();
}

// A thread copies one chunk of every SWEEP-th row of a stage, so that its swizzle never changes. It reads
// its sources four at a time, and so this is the slot, within the tile, that a row of the stage holds.
constexpr int SWEEP = THREADS / 8;

DEVICE uint slot_in(uint row) { return row / (4 * SWEEP) * (4 * SWEEP) + row % SWEEP * 4 + row / SWEEP % 4; }

// Starts the copies of one step. `to` and `weight` are those of the thread's first row.
DEVICE void gather_step(uint to, const Element* input, const Element* weight, uint columns, uint used, uint step) {
    constexpr bool WHOLE_STEPS = INPUTS % DEPTH == 0;
    const uint k = step * DEPTH + (WHOLE_STEPS ? 0 : THREAD % 8 * CHUNK);
    const uint channel = k % SPAN + (WHOLE_STEPS ? THREAD % 8 * CHUNK : 0);
    const bool live = WHOLE_STEPS || (k / SPAN < used && (SPAN == INPUTS || channel < INPUTS));
    const uint rank = live ? k / SPAN : 0;
    const int offset = lists().offsets[rank];
    const char* features = advanced<sizeof(Element)>(input, channel);
    UNROLL for (int first = 0; first < BLOCK_ROWS; first += 4 * SWEEP) {
        const int4 four = *(const int4*)&lists().sources[rank][first + THREAD / 8 * 4];
        const int rows[4] = {four.x, four.y, four.z, four.w};
        UNROLL for (int i = 0; i < 4; i++)
            copy_chunk(to + (first + i * SWEEP) * 128, advanced<INPUT_WIDTH * sizeof(Element)>(features, rows[i]),
                       live && rows[i] >= 0);
    }
    const Element* taps =
        (const Element*)advanced<INPUTS * sizeof(Element)>(advanced<sizeof(Element)>(weight, channel), offset);
    UNROLL for (int first = 0; first < WEIGHT_ROWS; first += SWEEP) {
        // Columns past the last are never stored, so their rows may hold anything.
        if ((first + SWEEP <= WEIGHT_ROWS && OUTPUTS % BLOCK_COLUMNS == 0) || first + THREAD / 8 < columns)
            copy_chunk(to + FEATURE_BYTES + first * 128, taps + (u64)first * OFFSETS * INPUTS, live);
    }
}

// The loader of pipeline.h for the listed offsets. Its copies go straight to shared memory, STEPS_AHEAD before the
// products. A unit's `finish` must therefore leave at most STAGES - 1 - STEPS_AHEAD stages in use.
template <int STEPS_AHEAD>
struct Gatherer {
    enum { AHEAD = STEPS_AHEAD, SETS = 1 };
    const Element *input, *weight;
    uint base, own_chunk, columns, used, steps, filled = 0;

    static __forceinline__ uint next(uint place) {
        return place == (STAGES - 1) * STAGE_BYTES ? 0 : place + STAGE_BYTES;
    }
    static __forceinline__ void barrier() { BARRIER(); }
    __forceinline__ uint address(uint place) const { return base + place; }
    __forceinline__ void land(uint, uint) const { await_copies<AHEAD - 1>(); }

    __forceinline__ void start(uint step, uint) {
        if (step < steps) gather_step(own_chunk + filled, input, weight, columns, used, step);
        filled = next(filled);
        commit_copies();
    }
};

// Runs a tile's whole reduction, and returns whether the tile has anything to store: a launch may cover more rows than
// there are.
template <int AHEAD, class Unit>
DEVICE bool reduce(Unit& unit, Tile tile, const Element* input, const Element* weight, const int* sources,
                   const int* order, const uint* masks, uint rows, uint pitch) {
    const uint columns = TWO_OF_FOUR ? WEIGHT_ROWS : min((uint)BLOCK_COLUMNS, OUTPUTS - tile.first_column);
    input += tile.group * INPUTS;
    weight += ((u64)tile.group * OUTPUTS + weight_rows(tile.first_column) + THREAD / 8) * OFFSETS * INPUTS;
    const uint base = shared_address(shared_memory), own_chunk = base + swizzled(THREAD / 8, THREAD % 8);
    uint mask = tile_mask(masks, pitch, tile.first_slot, 0);
    NO_UNROLL for (uint row = THREAD; row < BLOCK_ROWS; row += THREADS)
        lists().targets[row] = target_of(order, rows, tile.first_slot + slot_in(row));
    if (mask == 0) {
        bool has_target = false;
        NO_UNROLL for (uint row = THREAD; row < BLOCK_ROWS; row += THREADS) has_target |= lists().targets[row] >= 0;
        if (!__syncthreads_or(has_target)) return false;
    }

    NO_UNROLL for (int word = 0; word < MASK_WORDS; word++) {
        if (word > 0) mask = tile_mask(masks, pitch, tile.first_slot, word);
        mask &= offsets_of_split<SPLITS>(GROUP, word);
        const uint used = popcount(mask), steps = DIVIDE_UP(used * SPAN, DEPTH);
        Gatherer<AHEAD> gatherer = {input, weight, base, own_chunk, columns, used, steps};
        list_offsets(sources, pitch, tile.first_slot, word, mask);
        run_pipeline(gatherer, unit, steps);
    }
    return true;
}

// A warp that owns REGISTER_ROWS by REGISTER_COLUMNS of the tile, and whose products are done when they return.
// They belong in `finish`, so that the next copies are already on their way.
struct SynchronousUnit {
    static constexpr int WARPS_ACROSS = BLOCK_COLUMNS / REGISTER_COLUMNS;
    const uint first_row = THREAD / 32 / WARPS_ACROSS * REGISTER_ROWS;
    const uint first_column = THREAD / 32 % WARPS_ACROSS * REGISTER_COLUMNS;
    uint stage;

    __forceinline__ void admit(uint) {}
    __forceinline__ void start(uint address) { stage = address; }
    __forceinline__ void drain() {}
};

// Sums that move in one access.
template <int COUNT>
struct alignas(4 * COUNT) Run {
    Sum sums[COUNT];
};

// Adds the cluster's staged sums, in order, for this work-group's rows. It forgets the other rows' targets.
DEVICE void add_splits() {
#if SPLITS > 1
    constexpr uint ACROSS = BLOCK_COLUMNS / 4, SHARE = DIVIDE_UP(BLOCK_ROWS, SPLITS);
    const uint first = GROUP % SPLITS * SHARE, count = min(SHARE, BLOCK_ROWS - first);
    const auto await_cluster = [] { asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory"); };
    await_cluster();
    UNROLL_BY_2 for (uint i = THREAD; i < count * ACROSS; i += THREADS) {
        Run<4>* own = (Run<4>*)((Sum*)shared_memory + (first + i / ACROSS) * RESULT_PITCH) + i % ACROSS;
        Run<4> total = {};
        UNROLL for (uint split = 0; split < SPLITS; split++) {
            const Run<4>* theirs;
            asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(own), "r"(split));
            const Run<4> part = *theirs;
            UNROLL for (int j = 0; j < 4; j++) total.sums[j] += part.sums[j];
        }
        *own = total;
    }
    for (uint row = THREAD; row < BLOCK_ROWS; row += THREADS)
        if (row - first >= count) lists().targets[row] = -1;
    // No work-group may end while another reads its shared memory.
    await_cluster();
#endif
}

// Applies the chain to a tile whose sums the threads have written to shared memory, so that each row leaves in
// wide stores. A thread keeps to four columns, and takes a batch of rows at a time to overlap their loads.
DEVICE void store_staged(Tile tile, CHAIN_PARAMETERS) {
    constexpr int ACROSS = BLOCK_COLUMNS / 4, DOWN = THREADS / ACROSS;
    constexpr int PASSES = DIVIDE_UP(BLOCK_ROWS, DOWN), BATCH = STEPS > 8 ? 1 : PASSES < 4 ? PASSES : 4;
    const uint column = THREAD % ACROSS * 4, channel = tile.group * OUTPUTS + tile.first_column + column;
    const auto sums_of = [&](uint row) {
        return *(const Run<4>*)((const Sum*)shared_memory + row * RESULT_PITCH + column);
    };
    const bool has_work =
        THREAD < DOWN * ACROSS && (OUTPUTS % BLOCK_COLUMNS == 0 || tile.first_column + column < OUTPUTS);

#if OUTPUTS % 4 != 0 || OUTPUT_TYPE == I32
    BARRIER();
    NO_UNROLL for (uint row = THREAD / ACROSS; has_work && row < BLOCK_ROWS; row += DOWN)
        store_four_results(CHAIN, lists().targets[row], tile, column, sums_of(row).sums);
#else
    Terms of_channels;
    run_chain(CHAIN, FETCH_CHANNELS, has_work, 0, channel, 4, &of_channels, nullptr);
    BARRIER();
    if (!has_work) return;
    NO_UNROLL for (uint pass = 0; pass < PASSES; pass += BATCH) {
        Terms terms[BATCH];
        int targets[BATCH] = {};
        float values[BATCH][4];
        const auto run = [&](int stage, int i) {
            run_chain(CHAIN, stage, targets[i] >= 0, targets[i] * OUTPUT_WIDTH + channel, channel, 4, terms + i,
                      values[i]);
        };
        UNROLL for (int i = 0; i < BATCH; i++) {
            const uint row = (pass + i) * DOWN + THREAD / ACROSS;
            const bool is_inside = BLOCK_ROWS % (BATCH * DOWN) == 0 || row < BLOCK_ROWS;
            const Run<4> four = sums_of(is_inside ? row : 0);
            UNROLL for (int j = 0; j < 4; j++) values[i][j] = chain_input(four.sums[j]);
            terms[i] = of_channels, targets[i] = is_inside ? lists().targets[row] : -1;
            run(FETCH_ELEMENTS, i);
        }
        UNROLL for (int i = 0; i < BATCH; i++) run(COMPUTE, i);
    }
#endif
}

// Stores a tile. The warp's first band starts at `first_row` and `first_column`, and its others follow `band_step` rows
// apart.
template <int BANDS>
DEVICE void store_tile(const Sums<BANDS>& sums, uint first_row, uint band_step, uint first_column, Tile tile,
                       CHAIN_PARAMETERS) {
    Sum* own = (Sum*)shared_memory + (first_row + THREAD % 32 / 4) * RESULT_PITCH + first_column + THREAD % 4 * 2;
    UNROLL for (int band = 0; band < BANDS; band++)
        UNROLL for (int i = 0; i < REGISTER_COLUMNS / 4; i++)
            *(Run<2>*)(own + (band * band_step + i % 2 * 8) * RESULT_PITCH + i / 2 * 8) = {sums[band][2 * i],
                                                                                           sums[band][2 * i + 1]};
    add_splits();
    store_staged(tile, CHAIN);
}
