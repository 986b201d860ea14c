// What the matrix kernels share: the layout of LDS, and their parts of the loop in pipeline.h.
//
// Operands travel through registers. LDS holds two stages, and STAGES - 1 more steps are on their way from memory.
// A stage has a line for each of the block's rows and then for each of its columns. A line holds DEPTH elements of the
// reduction in chunks of 16 bytes, which are shuffled so that the lanes that LDS serves together read different banks.
// There is no padding, so two 32 KiB work-groups fit in 64 KiB.
//
// Each wave owns REGISTER_ROWS by REGISTER_COLUMNS sums. The columns are the instruction's operand A, which
// leaves each lane with neighbouring columns of one row, ready for a wide store.
//
// A work-group has WAVE_SPLITS sets of waves. Each of these splits covers the whole block, and has its own stages.

#pragma once

#include "../kernels-common/convolution/pipeline.h"
#include "lanes.h"

// With room for two waves a SIMD, the compiler also keeps the sums in ordinary registers where the card allows it.
#define MATRIX_KERNEL extern "C" __global__ __attribute__((amdgpu_waves_per_eu(2))) __launch_bounds__(THREADS) void
#define METHOD __device__ __forceinline__

typedef VECTOR(uint, 4) Chunk;
typedef VECTOR(uint, 2) HalfChunk;

constexpr int CHUNK = sizeof(Chunk) / sizeof(Element), LINE_CHUNKS = DEPTH / CHUNK;
constexpr int STAGE_CHUNKS = (BLOCK_ROWS + BLOCK_COLUMNS) * LINE_CHUNKS, SPLIT_THREADS = THREADS / WAVE_SPLITS;
constexpr int DOWN = REGISTER_ROWS / 16, ACROSS = REGISTER_COLUMNS / 16,
              WAVES_ACROSS = BLOCK_COLUMNS / REGISTER_COLUMNS, SPLIT_WAVES = SPLIT_THREADS / WAVE;
static_assert((STAGES == 2 || STAGES == 3) && (LINE_CHUNKS == 4 || LINE_CHUNKS == 8), "the host's tiling");
static_assert(SPLIT_WAVES == WAVES_ACROSS * (BLOCK_ROWS / REGISTER_ROWS), "the host's wave size");

// The LDS of one split.
struct alignas(sizeof(Sums)) Stages {
    Chunk chunks[2 * STAGE_CHUNKS];
};

static_assert(WAVE_SPLITS * sizeof(Stages) == LDS_BYTES, "the host's size of shared memory");

// The place of one of a line's PIECES, which are chunks or half chunks. The shuffle repeats every 16 lines.
template <int PIECES = LINE_CHUNKS>
DEVICE uint place_of(uint line, uint piece) {
    // On RDNA3, line_of_a has lines r and r + 8 read together.
    const uint key = FAMILY == RDNA3 ? line ^ line / 8 % 2 * 4 : line;
    return line * PIECES + (piece ^ key * LINE_CHUNKS / 8 % PIECES);
}

// Writes one chunk of a line, where `lines` starts at a multiple of 16.
DEVICE void write_chunk(Chunk* lines, uint line, uint chunk, Chunk words) {
    if constexpr (FRAGMENT_BYTES == 8) {
        UNROLL for (int i = 0; i < 2; i++)
            ((HalfChunk*)lines)[place_of<2 * LINE_CHUNKS>(line, 2 * chunk + i)] =
                HalfChunk{words[2 * i], words[2 * i + 1]};
    } else {
        lines[place_of(line, chunk)] = words;
    }
}

// Tells the compiler that all lanes agree on a value, so that what follows from it stays in scalar registers.
DEVICE uint uniform(uint value) { return __builtin_amdgcn_readfirstlane(value); }

DEVICE uint own_wave() { return uniform(THREAD / WAVE); }
DEVICE uint own_split() { return WAVE_SPLITS == 1 ? 0 : own_wave() / SPLIT_WAVES; }
DEVICE uint own_team() { return THREAD % WAVE / 16; }

// The wave's first row and column in the block.
DEVICE uint wave_row() { return own_wave() % SPLIT_WAVES / WAVES_ACROSS * REGISTER_ROWS; }
DEVICE uint wave_column() { return own_wave() % WAVES_ACROSS * REGISTER_COLUMNS; }

// An absent chunk is read from here. That takes fewer instructions than clearing it, and no branch. It is not `const`,
// which would move it to another address space than the operands'.
__device__ Chunk zeros;

DEVICE const Chunk* chunk_at(bool present, const Element* address) { return present ? (const Chunk*)address : &zeros; }

// The scheduler would otherwise save registers by moving each load next to its use.
DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// The part of a loader that does not depend on what it loads.
struct RegisterLoader {
    enum { AHEAD = STAGES - 1, SETS = AHEAD };
    Stages& stages;

    static METHOD uint next(uint place) { return STAGE_CHUNKS - place; }
    METHOD Chunk* address(uint place) const { return stages.chunks + place; }

    // On RDNA an ordinary barrier also waits for every load from memory. Older compilers have no fence for LDS alone.
    static METHOD void barrier() {
#if __clang_major__ >= 20
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
        __builtin_amdgcn_s_barrier();
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
        BARRIER();
#endif
    }
};

// The lane's fragment of one slice of line `r`, where `lines` starts at a multiple of 16.
DEVICE Fragment read_fragment(const Chunk* lines, uint r, uint slice) {
    const uint byte = slice * SLICE_BYTES + own_team() % TEAMS * FRAGMENT_BYTES;
    Fragment fragment;
    if constexpr (FRAGMENT_BYTES == 8) {
        const HalfChunk half = ((const HalfChunk*)lines)[place_of<2 * LINE_CHUNKS>(r, byte / 8)];
        __builtin_memcpy(&fragment, &half, sizeof half);
    } else {
        Chunk chunks[DIVIDE_UP(FRAGMENT_BYTES, 16)];
        UNROLL for (int i = 0; i < FRAGMENT_BYTES / 16; i++) chunks[i] = lines[place_of(r, byte / 16 + i)];
        __builtin_memcpy(&fragment, chunks, sizeof fragment);
    }
    return fragment;
}

// The unit of pipeline.h. Its products belong in `finish`, so that the next loads are already on their way.
struct Wave {
    const uint first_row = wave_row(), first_column = wave_column();
    Sums sums[DOWN][ACROSS] = {};
    const Chunk* stage = nullptr;

    METHOD void admit(uint) {}
    METHOD void start(const Chunk* address) { stage = address; }
    METHOD void drain() {}

    METHOD void finish() {
        const Chunk *own_rows = stage + first_row * LINE_CHUNKS,
                    *own_columns = stage + (BLOCK_ROWS + first_column) * LINE_CHUNKS;
        keep_order();
        UNROLL for (int slice = 0; slice < LINE_CHUNKS * 16 / SLICE_BYTES; slice++) {
            Fragment rows[DOWN];
            UNROLL for (int i = 0; i < DOWN; i++)
                rows[i] = read_fragment(own_rows + 16 * i * LINE_CHUNKS, THREAD % 16, slice);
            UNROLL for (int j = 0; j < ACROSS; j++) {
                const Fragment columns =
                    read_fragment(own_columns + 16 * j * LINE_CHUNKS, line_of_a(THREAD % 16), slice);
                UNROLL for (int part = 0; part < PARTS; part++)
                    UNROLL for (int i = 0; i < DOWN; i++)
                        sums[i][j] = MULTIPLY(columns.parts[part], rows[i].parts[part], sums[i][j]);
            }
        }
        keep_order();
    }

    // The lane's i-th row in the block.
    METHOD uint row(int i) const { return first_row + 16 * i + THREAD % 16; }

    // Calls `store(column, four)` for the lane's sums in its i-th row, four neighbouring columns at a time.
    template <class Store>
    METHOD void for_each_four(int i, Store store) const {
        UNROLL for (int j = 0; j < ACROSS; j++)
            UNROLL for (int n = 0; n < SUMS; n += 4) {
                const Sum four[4] = {sums[i][j][n], sums[i][j][n + 1], sums[i][j][n + 2], sums[i][j][n + 3]};
                store(first_column + 16 * j + own_team() * SUMS + n, four);
            }
    }
};
