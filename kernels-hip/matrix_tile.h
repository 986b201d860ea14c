// A block product on the matrix units, from two stages of operands in LDS.
//
// A stage has a line for each of the block's rows and then for each of its columns. A line holds DEPTH
// elements of the reduction in chunks of 16 bytes, which are shuffled so that eight neighbouring lines keep
// any one chunk in different banks. There is no padding, so two 32 KiB work-groups fit in 64 KiB.
//
// Each wave owns REGISTER_ROWS by REGISTER_COLUMNS sums. The columns are the instruction's operand A, which
// leaves each lane with neighbouring columns of one row, ready for a wide store.

#pragma once

#include "lanes.h"

typedef uint Chunk __attribute__((vector_size(16)));

constexpr int CHUNK = 8, LINE_CHUNKS = DEPTH / CHUNK, STAGE_CHUNKS = (BLOCK_ROWS + BLOCK_COLUMNS) * LINE_CHUNKS;
constexpr int DOWN = REGISTER_ROWS / 16, ACROSS = REGISTER_COLUMNS / 16,
              WAVES_ACROSS = BLOCK_COLUMNS / REGISTER_COLUMNS;
static_assert(STAGES == 2 && (DEPTH == 32 || DEPTH == 64), "the host's tiling");
static_assert(THREADS == WAVE * WAVES_ACROSS * (BLOCK_ROWS / REGISTER_ROWS), "the host's wave size");
static_assert(STAGES * STAGE_CHUNKS * sizeof(Chunk) == LDS_BYTES, "the host's size of shared memory");

// The place in a stage of one chunk of a line.
DEVICE uint place_of(uint line, uint chunk) {
    return line * LINE_CHUNKS + (chunk ^ line * LINE_CHUNKS / 8 % LINE_CHUNKS);
}

DEVICE Chunk chunk_or_zeros(bool present, Chunk chunk) { return present ? chunk : Chunk{}; }

// The lane's first row in the block, and its wave's first column.
DEVICE uint lane_row() { return THREAD / WAVE / WAVES_ACROSS * REGISTER_ROWS + THREAD % 16; }
DEVICE uint wave_column() { return THREAD / WAVE % WAVES_ACROSS * REGISTER_COLUMNS; }
DEVICE uint own_team() { return THREAD % WAVE / 16; }

// The lane's fragment of the 16 elements from `k` of a line.
DEVICE Fragment read_fragment(const Chunk* stage, uint line, uint k) {
    k += fragment_start(own_team());
#if FAMILY == WMMA_11
    const struct {
        Chunk low, high;
    } both = {stage[place_of(line, k / CHUNK)], stage[place_of(line, k / CHUNK + 1)]};
    return __builtin_bit_cast(Fragment, both);
#else
    return ((const Fragment*)&stage[place_of(line, k / CHUNK)])[k % CHUNK / FRAGMENT];
#endif
}

DEVICE void multiply_stage(const Chunk* stage, Sums (&sums)[DOWN][ACROSS]) {
    UNROLL for (int k = 0; k < DEPTH; k += 16) {
        Fragment rows[DOWN];
        UNROLL for (int i = 0; i < DOWN; i++) rows[i] = read_fragment(stage, lane_row() + 16 * i, k);
        UNROLL for (int j = 0; j < ACROSS; j++) {
            const Fragment columns =
                read_fragment(stage, BLOCK_ROWS + wave_column() + 16 * j + line_of_a(THREAD % 16), k);
            UNROLL for (int i = 0; i < DOWN; i++) sums[i][j] = MULTIPLY(columns, rows[i], sums[i][j]);
        }
    }
}

// Adds `steps` steps of the reduction to the sums, with one barrier for each.
//
// `fetch()` starts loading the next step's operands into registers, and `stash(stage)` writes them to LDS.
// The previous step is multiplied between the two, while the loads are on their way.
template <class Fetch, class Stash>
DEVICE void reduce(Chunk (&stages)[STAGES][STAGE_CHUNKS], uint steps, Fetch fetch, Stash stash,
                   Sums (&sums)[DOWN][ACROSS]) {
    if (steps == 0) return;
    fetch();
    stash(stages[0]);
    BARRIER();
    NO_UNROLL for (uint step = 1; step < steps; step++) {
        fetch();
        // The scheduler would otherwise save registers by moving each load next to its use.
        __builtin_amdgcn_sched_barrier(0);
        multiply_stage(stages[(step - 1) % 2], sums);
        __builtin_amdgcn_sched_barrier(0);
        stash(stages[step % 2]);
        BARRIER();
    }
    multiply_stage(stages[(steps - 1) % 2], sums);
    BARRIER();
}

// Calls `store(column, four)` for the lane's sums in one of its rows, four neighbouring columns at a time.
template <class Store>
DEVICE void for_each_four(const Sums (&sums)[ACROSS], Store store) {
    UNROLL for (int j = 0; j < ACROSS; j++)
        UNROLL for (int i = 0; i < SUMS; i += 4) {
            float four[4] = {sums[j][i], sums[j][i + 1], sums[j][i + 2], sums[j][i + 3]};
            store(wave_column() + 16 * j + own_team() * SUMS + i, four);
        }
}
