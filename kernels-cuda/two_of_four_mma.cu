// Convolution of 2:4 weights with mma.sp, from sm_80 on. Each warp owns REGISTER_ROWS by REGISTER_COLUMNS of the tile.

#include "two_of_four.cuh"

constexpr int BANDS = REGISTER_COLUMNS / 16;

// Later cards are much faster when they are told that positions ascend.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1205
#define MMA_SP "mma.sp::ordered_metadata"
#else
#define MMA_SP "mma.sp"
#endif

DEVICE void sparse_mma(Sum* sums, const Fragment& a, const uint (&b)[4]) {
    asm(MMA_SP ".sync.aligned.m16n8" SPARSE_SLICE ".row.col." SUM_TYPE OPERAND_TYPES "." SUM_TYPE
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, 0;"
        : FOUR_SUMS(0)
        : "r"(a.values[0]), "r"(a.values[1]), "r"(a.values[2]), "r"(a.values[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]),
          "r"(b[3]), "r"(a.positions));
}

struct Warp : SynchronousUnit {
    Sums<BANDS> sums = {};

    __forceinline__ void finish() {
        UNROLL for (int chunk = 0; chunk < 8; chunk += 4) {
            Fragment weights[BANDS];
            UNROLL for (int band = 0; band < BANDS; band++)
                weights[band] = load_fragment(stage, first_column + band * 16, chunk);
            const uint first = stage + swizzled(first_row + THREAD % 8, chunk + THREAD % 32 / 8);
            UNROLL for (int row = 0; row < REGISTER_ROWS; row += 8) {
                uint features[4];
                load_matrices(features, first + row * 128);
                UNROLL for (int band = 0; band < BANDS; band++)
                    sparse_mma(&sums[band][row / 2], weights[band], features);
            }
        }
    }
};

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    Warp warp;
    if (!reduce<STAGES - 1>(warp, tile, input, weight, sources, order, masks, rows, pitch)) return;
    store_transposed<BANDS>(warp.sums, warp.first_row, warp.first_column, 16, tile, CHAIN);
}
