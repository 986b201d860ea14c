// Convolution with wgmma, on sm_90a. Each warpgroup owns REGISTER_ROWS rows of the tile, 64 at a time.

#include "implicit_gemm.cuh"
#include "wgmma.cuh"

constexpr int BANDS = REGISTER_ROWS / 64;

// With stages to spare, one step's products stay in flight across the next step's barrier.
constexpr int LAG = STAGES >= 4 ? 1 : 0;

struct Warpgroup {
    const uint first_row = THREADS == 128 ? 0 : warp_uniform(THREAD / 128) * REGISTER_ROWS;
    Sums<BANDS> sums = {};

    __forceinline__ void admit(uint) { publish_copies(); }

    __forceinline__ void start(uint stage) {
        const uint a = describe(stage + first_row * 128), b = describe(stage + FEATURE_BYTES);
        begin_products();
        UNROLL for (int chunk = 0; chunk < 8; chunk += 2)
            UNROLL for (int band = 0; band < BANDS; band++) wgmma(sums[band], a + band * 64 * 8 + chunk, b + chunk);
        commit_products();
    }

    __forceinline__ void finish() { await_products<LAG>(); }
    __forceinline__ void drain() { await_products<0>(), pin<BANDS>(sums); }
};

KERNEL(THREADS) CLUSTER convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    Warpgroup group;
    if (!reduce<STAGES - 1 - LAG>(group, tile, has_duplicates(links) ? merged : input, weight, sources, order, masks,
                                  rows, pitch))
        return;
    store_tile<BANDS>(group.sums, group.first_row + THREAD / 32 % 4 * 16, 64, 0, tile, CHAIN);
}
