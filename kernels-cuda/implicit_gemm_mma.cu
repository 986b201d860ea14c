// Convolution with mma.sync, from sm_75 on. Each warp owns REGISTER_ROWS by REGISTER_COLUMNS of the tile.

#include "implicit_gemm.cuh"

constexpr int BANDS = REGISTER_ROWS / 16;

struct Warp : SynchronousUnit {
    Products<BANDS> products;

    __forceinline__ void finish() {
        const uint lane = THREAD % 32;
        SLICES_UNROLLED for (int chunk = 0; chunk < 8; chunk += 2) {
            const uint a = stage + swizzled(first_row + lane % 16, chunk + lane / 16);
            const uint b =
                stage + FEATURE_BYTES + swizzled(first_column + lane / 16 * 8 + lane % 8, chunk + lane / 8 % 2);
            products.add_slice([&](uint(&to)[4], int row) { load_matrices(to, a + row * 128); },
                               [&](uint(&to)[4], int column) { load_matrices(to, b + column * 128); });
        }
    }
};

KERNEL(THREADS) CLUSTER convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    Warp warp;
    if (!reduce<STAGES - 1>(warp, tile, has_duplicates(links) ? merged : input, weight, sources, order, masks, rows,
                            pitch))
        return;
    store_tile<BANDS>(warp.products.total(), warp.first_row, 16, warp.first_column, tile, CHAIN);
}
