// What the implicit GEMMs for 2:4 weights share. crates/core/src/two_of_four.rs describes the packed weight.
//
// Only an instruction's left operand can be sparse, so the product is taken transposed: a warp's bands are 16
// output channels each, and their sums run along its rows. An instruction reduces over four chunks of features.

#pragma once

#include "implicit_gemm.cuh"

static_assert(GROUPS == 1 && INPUTS % (4 * CHUNK) == 0, "the host's tiling");

#if TYPE == I8
#define SPARSE_SLICE "k64"
#else
#define SPARSE_SLICE "k32"
#endif

// A lane's part of one band of weights, for one instruction.
struct Fragment {
    uint values[4], positions;
};

// Reads the fragment that goes with the features from `chunk`, for the band from `column` of the tile.
DEVICE Fragment load_fragment(uint stage, uint column, uint chunk) {
    const uint lane = THREAD % 32, line = weight_rows(column), weights = stage + FEATURE_BYTES;
    Fragment fragment;
    load_matrices(fragment.values, weights + swizzled(line + lane % 8, chunk + lane / 8));
    const uint word = weights + swizzled(line + 8 + lane / 16, chunk + lane % 16 / 4) + lane % 4 * 4;
    asm volatile("ld.shared.u32 %0, [%1];" : "=r"(fragment.positions) : "r"(word) : "memory");
    fragment.positions ^= 0x44444444;
    return fragment;
}

// Like `store_tile`, for a warp whose bands start at `first_column` and follow `band_step` columns apart.
template <int BANDS>
DEVICE void store_transposed(const Sums<BANDS>& sums, uint first_row, uint first_column, uint band_step, Tile tile,
                             CHAIN_PARAMETERS) {
    Sum* own = (Sum*)shared_memory + (first_row + THREAD % 4 * 2) * RESULT_PITCH + first_column + THREAD % 32 / 4;
    UNROLL for (int band = 0; band < BANDS; band++)
        UNROLL for (int i = 0; i < REGISTER_ROWS / 2; i++)
            own[(i / 4 * 8 + i % 2) * RESULT_PITCH + band * band_step + i / 2 % 2 * 8] = sums[band][i];
    store_staged(tile, CHAIN);
}
