// Convolution of large layers on sm_90a. One work-group stays on each compute unit, and takes tile after tile.
//
//   one warp         claims tiles, and posts a job for each offset that a tile uses, then one to store it
//   one warpgroup    gathers each job's operands into stages, LINE bytes of every row at a time
//   two warpgroups   multiply, each for REGISTER_ROWS rows, and store straight from their registers
//
// So the next tile's operands arrive while this one is stored. A band of 64 rows sits out the offsets that it does
// not use, which lets tiles be tall, and the weight be read seldom: the L2 cache's bandwidth is the limit.
//
// Shared memory holds STAGES stages, JOBS jobs and their barriers. A stage is BLOCK_ROWS lines of features and
// BLOCK_COLUMNS lines of weights. `counter` is zero before the kernel and after it.

#include "../kernels-common/convolution/convolution.h"
#include "ring.cuh"
#include "wgmma.cuh"

constexpr int LINE = DEPTH * sizeof(Element), LINE_CHUNKS = LINE / 16, ROW_CHUNKS = INPUTS / CHUNK;
constexpr int FEATURE_BYTES = BLOCK_ROWS * LINE, STAGE_BYTES = FEATURE_BYTES + BLOCK_COLUMNS * LINE;
constexpr int BANDS = REGISTER_ROWS / 64;
// Zeros fill a row up to whole matrix instructions.
constexpr int SPAN_CHUNKS = ROW_CHUNKS + ROW_CHUNKS % 2;
static_assert(GROUPS == 1 && INPUTS % CHUNK == 0 && OUTPUTS % 8 == 0 && BLOCK_COLUMNS % 32 == 0, "the host's channels");
static_assert(THREADS == 512 && BLOCK_ROWS == 2 * REGISTER_ROWS && (LINE == 64 || LINE == 128), "the host's tiling");

// The first column of the job that ends the kernel.
constexpr uint DONE = ~0u;

struct alignas(16) Job {
    uint first_column, offset;
    uint runs; // a bit for each 32 rows that use the offset; none in a job to store
    alignas(16) int rows[BLOCK_ROWS]; // the sources, or in a job to store the targets

    static __forceinline__ bool has_band(uint runs, uint band) { return runs >> 2 * band & 3; }
};

constexpr int JOBS_START = STAGES * STAGE_BYTES, BARRIERS_START = JOBS_START + JOBS * sizeof(Job);
static_assert(BARRIERS_START + 16 * (STAGES + JOBS) == SHARED_BYTES, "the host's size of shared memory");
using Stages = Ring<STAGES, BARRIERS_START>;

struct Jobs : Ring<JOBS, BARRIERS_START + 16 * STAGES> {
    __forceinline__ Job* operator->() const { return (Job*)(shared_memory + JOBS_START) + slot; }

    // Each lane of the posting warp arrives twice: for what it has written, and for what it is copying.
    __forceinline__ void post(uint first_column, uint offset, uint runs) {
        if (THREAD % 32 == 0) *(uint4*)operator->() = {first_column, offset, runs, 0};
        arrive(filled()), arrive_after_copies(filled()), advance();
    }
};

// Brings a target's part of a step's residual into the L2 cache, a few jobs before the store needs it.
DEVICE void prefetch_residual(int code, const Byte* tensor, int target, uint first_column) {
    if (operation_of(code) != RESIDUAL || !tensor || target < 0) return;
    const uint size = size_of(type_of(code));
    UNROLL for (uint column = 0; column < BLOCK_COLUMNS; column += 128 / size)
        if (first_column + column < OUTPUTS)
            asm volatile(
                "prefetch.global.L2 [%0];" ::"l"(tensor + (target * OUTPUT_WIDTH + first_column + column) * size));
}

#define PREFETCH_RESIDUAL(word, i) prefetch_residual(STEP_CODE(word, i), tensor##word##i, target, first_column);

DEVICE void schedule(const int* sources, const int* order, const uint* masks, uint rows, uint pitch, uint* counter,
                     CHAIN_PARAMETERS) {
    constexpr int RUNS = BLOCK_ROWS / 32;
    const uint lane = THREAD % 32, tiles = DIVIDE_UP(rows, BLOCK_ROWS) * COLUMN_TILES;
    Jobs jobs;
    for (uint tile = GROUP; tile < tiles;) {
        const uint first_slot = tile / COLUMN_TILES * BLOCK_ROWS, first_column = tile % COLUMN_TILES * BLOCK_COLUMNS;
        const auto mask_of = [&](int word) {
            return lane < RUNS ? masks[(u64)word * (pitch / 32) + first_slot / 32 + lane] : 0;
        };
        uint own = mask_of(0);
        int targets[RUNS];
        UNROLL for (int run = 0; run < RUNS; run++) targets[run] = target_of(order, rows, first_slot + run * 32 + lane);
        bool has_work = false;
        NO_UNROLL for (int word = 0; word < MASK_WORDS; word++) {
            if (word > 0) own = mask_of(word);
            for (uint mask = __reduce_or_sync(~0u, own); mask; mask &= mask - 1) {
                const uint bit = lowest_bit(mask), offset = word * 32 + bit;
                jobs.await_emptied();
                UNROLL for (int first = 0; first < BLOCK_ROWS; first += 128)
                    copy_chunk(shared_address(&jobs->rows[first + 4 * lane]),
                               sources + (u64)offset * pitch + first_slot + first + 4 * lane, true);
                jobs.post(first_column, offset, __ballot_sync(~0u, own >> bit & 1));
                has_work = true;
            }
        }
        // A launch may cover more rows than there are.
        UNROLL for (int target : targets) has_work |= target >= 0;
        if (__any_sync(~0u, has_work)) {
            jobs.await_emptied();
            UNROLL for (int target : targets) {
                EACH_STEP(PREFETCH_RESIDUAL)
            }
            UNROLL for (int run = 0; run < RUNS; run++) jobs->rows[run * 32 + lane] = targets[run];
            jobs.post(first_column, 0, 0);
        }
        // Every tile adds one, so the last takes the counter back to zero.
        if (lane == 0) tile = GROUP_COUNT + atomicInc(counter, tiles - 1);
        tile = __shfl_sync(~0u, tile, 0);
    }
    jobs.await_emptied();
    jobs.post(DONE, 0, 0);
    await_all_copies();
}

// The column that a line of weights holds. This order leaves each thread the sums of eight neighbouring channels.
DEVICE uint column_in(uint line) { return line / 32 * 32 + line / 2 % 4 * 8 + line / 8 % 4 * 2 + line % 2; }

// A thread copies one chunk of every SWEEP-th line, so that its swizzle never changes.
DEVICE void gather(const Element* input, const Element* weight) {
    constexpr int SWEEP = 128 / LINE_CHUNKS, SERVED = 64 / SWEEP;
    const uint line = THREAD % 128 / LINE_CHUNKS, chunk = THREAD % LINE_CHUNKS;
    const uint own_chunk =
        shared_address(shared_memory) + line * LINE + ((chunk ^ line * LINE / 128 % LINE_CHUNKS) << 4);
    Stages stages;
    for (Jobs jobs;; jobs.release()) {
        jobs.await_filled();
        const uint first_column = jobs->first_column, offset = jobs->offset, runs = jobs->runs;
        int sources[BLOCK_ROWS / SWEEP];
        UNROLL for (int i = 0; i < BLOCK_ROWS / SWEEP; i++) sources[i] = jobs->rows[line + i * SWEEP];
        if (first_column == DONE) break;
        if (runs == 0) continue;
        const uint column = first_column + column_in(line);
        const Element* features = input + chunk * CHUNK;
        const Element* taps = weight + ((u64)column * OFFSETS + offset) * INPUTS + chunk * CHUNK;
        NO_UNROLL for (int first = 0; first < ROW_CHUNKS; first += LINE_CHUNKS, features += DEPTH, taps += DEPTH) {
            const uint to = own_chunk + stages.slot * STAGE_BYTES;
            stages.await_emptied();
            const bool exists = SPAN_CHUNKS == ROW_CHUNKS || first + chunk < ROW_CHUNKS;
            if (SPAN_CHUNKS % LINE_CHUNKS == 0 || first + chunk < SPAN_CHUNKS) {
                UNROLL for (int band = 0; band < 2 * BANDS; band++) {
                    if (!Job::has_band(runs, band)) continue;
                    UNROLL for (int i = band * SERVED; i < (band + 1) * SERVED; i++)
                        copy_chunk(to + i * SWEEP * LINE, advanced<INPUTS * sizeof(Element)>(features, sources[i]),
                                   exists && sources[i] >= 0);
                }
                UNROLL for (int next = 0; next < BLOCK_COLUMNS; next += SWEEP) {
                    // Columns past the last are never stored, so their lines may hold anything.
                    if (OUTPUTS % BLOCK_COLUMNS == 0 || column + column_in(next) < OUTPUTS)
                        copy_chunk(to + FEATURE_BYTES + next * LINE, taps + (u64)column_in(next) * OFFSETS * INPUTS,
                                   exists);
                }
            }
            arrive_after_copies(stages.filled());
            stages.advance();
        }
    }
    await_all_copies();
}

// Adds the products of so many chunks of the next stage.
template <int CHUNKS>
DEVICE void multiply_stage(Sums<BANDS>& sums, Stages& stages, uint first_band, uint runs) {
    const uint stage = shared_address(shared_memory) + stages.slot * STAGE_BYTES;
    const uint a = describe(stage + first_band * 64 * LINE), b = describe(stage + FEATURE_BYTES);
    stages.await_filled();
    publish_copies();
    UNROLL for (int band = 0; band < BANDS; band++) {
        if (!Job::has_band(runs, first_band + band)) continue;
        begin_products();
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk += 2)
            wgmma<LINE>(sums[band], a + band * 64 * LINE_CHUNKS + chunk, b + chunk);
        commit_products();
    }
    await_products<0>();
    stages.release();
}

// Rounds and writes eight results. Those of I32 come as their bits.
DEVICE void store_eight(const float (&values)[8], Byte* to) {
#if OUTPUT_TYPE == F16 || OUTPUT_TYPE == BF16
    uint words[4];
    UNROLL for (int i = 0; i < 4; i++) {
        if (OUTPUT_TYPE == F16)
            asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(words[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
        else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
    }
    *(uint4*)to = {words[0], words[1], words[2], words[3]};
#elif OUTPUT_TYPE == I8
    *(uint2*)to = {floats_to_bytes(values[0], values[1], values[2], values[3]),
                   floats_to_bytes(values[4], values[5], values[6], values[7])};
#else
    store_as(F32, 4, values, to), store_as(F32, 4, values + 4, to + 16);
#endif
}

// Whether a step's arguments make it change nothing.
DEVICE bool is_idle(int operation, const Byte* tensor, float a) {
    if (operation == BIAS || operation == SCALE || operation == RESIDUAL) return !tensor;
    return operation == NOTHING || (operation == AT_LEAST && a == as_float(0xFF800000));
}

#define AND_IS_IDLE(word, i) &&is_idle(operation_of(STEP_CODE(word, i)), tensor##word##i, a##word##i)

// Stores a thread's sums: two rows of each band, by eight of every 32 channels from `channel` on.
DEVICE void store_sums(Sums<BANDS>& sums, const int (&targets)[2 * BANDS], uint channel, CHAIN_PARAMETERS) {
    const auto exists = [&](int row, uint column) {
        return targets[row] >= 0 && (OUTPUTS % BLOCK_COLUMNS == 0 || channel + column < OUTPUTS);
    };
    const auto element = [&](int row, uint column) { return (uint)targets[row] * OUTPUT_WIDTH + channel + column; };
    const auto read = [&](float (&values)[8], int row, int column) {
        UNROLL for (int i = 0; i < 8; i++) {
            const Sum sum = sums[row / 2][column / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
            values[i] = OUTPUT_TYPE == I32 ? as_float((uint)sum) : chain_input(sum);
        }
    };
    const auto write = [&](const float (&values)[8], int row, uint column) {
        if (exists(row, column)) store_eight(values, output + element(row, column) * size_of(OUTPUT_TYPE));
    };
    float values[8];

    // The matrix units stand still meanwhile, and even a load that is switched off queues behind the gathers.
    if (OUTPUT_TYPE == I32 || (true EACH_STEP(AND_IS_IDLE))) {
        UNROLL for (int row = 0; row < 2 * BANDS; row++)
            UNROLL for (int column = 0; column < BLOCK_COLUMNS; column += 32)
                read(values, row, column), write(values, row, column);
        return;
    }

    // A batch of rows have their loads in flight together. The sums move down, so that the chain's code is not
    // repeated.
    constexpr int BATCH = STEPS > 8 ? 1 : 2 * BANDS;
    NO_UNROLL for (uint column = 0; column < BLOCK_COLUMNS && channel + column < OUTPUTS; column += 32) {
        Terms of_channels[2];
        UNROLL for (int half = 0; half < 2; half++)
            run_chain(CHAIN, FETCH_CHANNELS, true, 0, channel + column + 4 * half, 4, of_channels + half, nullptr);
        UNROLL for (int first = 0; first < 2 * BANDS; first += BATCH) {
            Terms terms[BATCH][2];
            UNROLL for (int i = 0; i < BATCH; i++)
                UNROLL for (int half = 0; half < 2; half++) {
                    terms[i][half] = of_channels[half];
                    run_chain(CHAIN, FETCH_ELEMENTS, targets[first + i] >= 0, element(first + i, column) + 4 * half, 0,
                              4, &terms[i][half], nullptr);
                }
            UNROLL for (int i = 0; i < BATCH; i++) {
                read(values, first + i, 0);
                UNROLL for (int half = 0; half < 2; half++)
                    run_chain(CHAIN, COMPUTE, false, 0, 0, 4, &terms[i][half], values + 4 * half);
                write(values, first + i, column);
            }
        }
        UNROLL for (auto& band : sums)
            UNROLL for (int i = 16; i < BLOCK_COLUMNS / 2; i++) band[i - 16] = band[i];
    }
}

DEVICE void multiply(uint first_band, CHAIN_PARAMETERS) {
    Stages stages;
    for (Jobs jobs;;) {
        Sums<BANDS> sums = {};
        pin<BANDS>(sums);
        for (;;) {
            jobs.await_filled();
            const uint runs = warp_uniform(jobs->runs);
            if (runs == 0) break;
            jobs.release();
            NO_UNROLL for (int i = 0; i < SPAN_CHUNKS / LINE_CHUNKS; i++)
                multiply_stage<LINE_CHUNKS>(sums, stages, first_band, runs);
            if constexpr (SPAN_CHUNKS % LINE_CHUNKS != 0)
                multiply_stage<SPAN_CHUNKS % LINE_CHUNKS>(sums, stages, first_band, runs);
        }
        pin<BANDS>(sums);
        const uint first_column = jobs->first_column,
                   first_row = first_band * 64 + THREAD / 32 % 4 * 16 + THREAD % 32 / 4;
        if (first_column == DONE) return;
        int targets[2 * BANDS];
        UNROLL for (int row = 0; row < 2 * BANDS; row++)
            targets[row] = jobs->rows[first_row + row / 2 * 64 + row % 2 * 8];
        store_sums(sums, targets, first_column + THREAD % 4 * 8, CHAIN);
        jobs.release();
    }
}

extern "C" __global__ __launch_bounds__(THREADS, 1) void convolve(CONVOLVE_PARAMETERS, uint* counter) {
    if (THREAD == 0) Stages::init(128, 256), Jobs::init(64, 384);
    BARRIER();
    const uint warpgroup = warp_uniform(THREAD / 128);
    if (warpgroup < 2) {
        grow_registers<208>();
        multiply(warpgroup * BANDS, CHAIN);
    } else if (warpgroup == 2) {
        shrink_registers<56>();
        gather(has_duplicates(links) ? merged : input, weight);
    } else {
        shrink_registers<40>();
        if (THREAD % 128 < 32) schedule(sources, order, masks, rows, pitch, counter, CHAIN);
    }
}
