// Convolution with wgmma, on sm_90a. Each warpgroup owns REGISTER_ROWS rows of the tile, 64 at a time.

constexpr int BANDS = REGISTER_ROWS / 64;

// With stages to spare, one step's products stay in flight across the next step's barrier.
constexpr int LAG = STAGES >= 4 ? 1 : 0;

struct Warpgroup {
    const uint first_row = THREAD / 128 * REGISTER_ROWS;
    Sums<BANDS> sums = {};

    __forceinline__ void admit() { publish_copies(); }

    __forceinline__ void start(uint stage) {
        begin_products();
        UNROLL for (int byte = 0; byte < 128; byte += 32)
            UNROLL for (int band = 0; band < BANDS; band++)
                wgmma(sums[band], describe(stage + (first_row + 64 * band) * 128 + byte), describe(stage + FEATURE_BYTES + byte));
        commit_products();
    }

    __forceinline__ void finish() { await_products<LAG>(); }
    __forceinline__ void drain() { await_products<0>(), pin<BANDS>(sums); }
};

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    Warpgroup group;
    reduce<STAGES - 1 - LAG>(group, tile, has_duplicates(links) ? merged : input, weight, sources, order, masks, rows, pitch);
    store_tile<BANDS>(group.sums, group.first_row + THREAD / 32 % 4 * 16, 64, 0, tile, EPILOGUE);
}
