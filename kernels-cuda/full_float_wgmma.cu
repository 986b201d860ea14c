// Convolution of full floats with wgmma, on sm_90a. Each warpgroup owns 64 rows of the tile.
//
// Features are split into their two TF32 parts in registers. Weights are split where they land in a stage, with the
// low parts after the high ones. The matrix unit truncates its sums, so it adds up only one step at a time.

#include "implicit_gemm.cuh"
#include "wgmma.cuh"

static_assert(REGISTER_ROWS == 64 && INPUTS % DEPTH == 0, "a step is within one offset, whatever rows share the tile");

constexpr int LOW_CHUNKS = BLOCK_COLUMNS * 8;

#define FLOAT_WGMMA_OF(n) \
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %1, 0;\nwgmma.mma_async.sync.aligned.m64n" #n \
                 "k8.f32.tf32.tf32 {" NAMES_##n "}, " FRAGMENT_##n ", %0, adds, 1, 1;\n}" \
                 : "+l"(b), "+r"(adds), SUMS_##n \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
#define FLOAT_WGMMA(n) FLOAT_WGMMA_OF(n)

// Unless it `adds`, the product replaces the sums.
DEVICE void float_wgmma(Sum (&sums)[REGISTER_COLUMNS / 2], const uint (&a)[4], uint weights, uint adds) {
    u64 b = swizzled_lines(128) | weights;
    FLOAT_WGMMA(REGISTER_COLUMNS);
}

struct Warpgroup {
    const uint first_row = THREAD / 32 * 16;
    Sums<1> sums = {}, part = {};
    Operand features[4];
    uint weights;

    // Each thread splits the chunks that it copied.
    __forceinline__ void admit(uint stage) {
        uint4* own = (uint4*)(shared_memory + stage + FEATURE_BYTES + swizzled(THREAD / 8, THREAD % 8));
        Operand chunks[BLOCK_COLUMNS / SWEEP];
        UNROLL for (int i = 0; i < BLOCK_COLUMNS / SWEEP; i++) {
            const uint4 whole = own[i * THREADS];
            chunks[i] = {{whole.x, whole.y, whole.z, whole.w}};
        }
        UNROLL for (int i = 0; i < BLOCK_COLUMNS / SWEEP; i++) {
            chunks[i].split();
            const auto& [high, low] = chunks[i];
            own[i * THREADS] = {high[0], high[1], high[2], high[3]};
            own[i * THREADS + LOW_CHUNKS] = {low[0], low[1], low[2], low[3]};
        }
        publish_copies();
    }

    __forceinline__ void start(uint stage) {
        UNROLL for (int i = 0; i < 4; i++)
            load_matrices(features[i].high, stage + swizzled(first_row + THREAD % 16, 2 * i + THREAD % 32 / 16));
        UNROLL for (Operand& slice : features) {
            slice.split();
            UNROLL for (int i = 0; i < 4; i++) asm volatile("" : "+r"(slice.high[i]), "+r"(slice.low[i]));
        }
        weights = describe(stage + FEATURE_BYTES);
        pin<1>(part), begin_products();
        UNROLL for (int i = 0; i < 4; i++) float_wgmma(part[0], features[i].high, weights + 2 * i, i > 0);
        commit_products();
    }

    __forceinline__ void finish() {
        await_products<0>(), pin<1>(part);
        UNROLL for (int i = 0; i < REGISTER_COLUMNS / 2; i++) sums[0][i] += part[0][i];
        pin<1>(sums), pin<1>(part), begin_products();
        UNROLL for (int i = 0; i < 4; i++) {
            float_wgmma(part[0], features[i].low, weights + 2 * i, i > 0);
            float_wgmma(part[0], features[i].high, weights + LOW_CHUNKS + 2 * i, true);
        }
        commit_products();
        await_products<0>(), pin<1>(part);
        // An infinite operand spoils its correction, and the high parts have already told what the result is.
        UNROLL for (int i = 0; i < REGISTER_COLUMNS / 2; i++)
            if (is_finite(part[0][i])) sums[0][i] += part[0][i];
    }

    __forceinline__ void drain() {}
};

KERNEL(THREADS) CLUSTER convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    Warpgroup group;
    if (!reduce<STAGES - 1>(group, tile, has_duplicates(links) ? merged : input, weight, sources, order, masks, rows,
                            pitch))
        return;
    store_tile<1>(group.sums, group.first_row, 64, 0, tile, CHAIN);
}
