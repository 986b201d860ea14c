// Convolution of 2:4 weights with wgmma.sp, on sm_90a. Each warpgroup owns all the rows of the tile, and
// REGISTER_COLUMNS of its columns, 64 at a time. Weights reach the instruction through registers.

#include "two_of_four.cuh"
#include "wgmma.cuh"

constexpr int BANDS = REGISTER_COLUMNS / 64;
static_assert(REGISTER_ROWS == BLOCK_ROWS, "the host's tiling");

// With stages to spare, one step's products stay in flight across the next step's barrier.
constexpr int LAG = STAGES >= 4 ? 1 : 0;

#if TYPE == I8
#define SPARSE_OPTIONS "0, 1"
#else
#define SPARSE_OPTIONS "0, 1, 1, 1, 0"
#endif

#define SPARSE_WGMMA_OF(n) \
    asm volatile("wgmma.mma_async.sp.sync.aligned.m64n" #n SPARSE_SLICE "." SUM_TYPE OPERAND_TYPES " {" NAMES_##n \
                 "}, " FRAGMENT_##n ", %0, %1, " SPARSE_OPTIONS ";" \
                 : "+l"(b), "+r"(a.positions), SUMS_##n \
                 : "r"(a.values[0]), "r"(a.values[1]), "r"(a.values[2]), "r"(a.values[3]))
#define SPARSE_WGMMA(n) SPARSE_WGMMA_OF(n)

DEVICE void sparse_wgmma(Sum (&sums)[REGISTER_ROWS / 2], Fragment& a, uint features) {
    u64 b = swizzled_lines(128) | features;
    SPARSE_WGMMA(REGISTER_ROWS);
}

struct Warpgroup {
    const uint first_column = THREAD / 128 * REGISTER_COLUMNS + THREAD / 32 % 4 * 16;
    Sums<BANDS> sums = {};

    __forceinline__ void admit(uint) { publish_copies(); }

    // Each half of a step is a group of its own, so that its registers can be filled while the other half runs.
    __forceinline__ void start(uint stage) {
        UNROLL for (int chunk = 0; chunk < 8; chunk += 4) {
            if (LAG) await_products<1>();
            Fragment weights[BANDS];
            UNROLL for (int band = 0; band < BANDS; band++)
                weights[band] = load_fragment(stage, first_column + band * 64, chunk);
            UNROLL for (Fragment& fragment : weights) asm volatile("" : "+r"(fragment.positions));
            begin_products();
            UNROLL for (int band = 0; band < BANDS; band++)
                sparse_wgmma(sums[band], weights[band], describe(stage) + chunk);
            commit_products();
        }
    }

    __forceinline__ void finish() {
        if (!LAG) await_products<0>();
    }

    __forceinline__ void drain() { await_products<0>(), pin<BANDS>(sums); }
};

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    Warpgroup group;
    // Otherwise the zeros may be written after a product has begun, and ptxas then serialises them all.
    pin<BANDS>(group.sums);
    if (!reduce<STAGES - 1 - LAG>(group, tile, input, weight, sources, order, masks, rows, pitch)) return;
    store_transposed<BANDS>(group.sums, 0, group.first_column, 64, tile, CHAIN);
}
