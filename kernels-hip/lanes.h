// The 16x16x16 matrix instruction of the FAMILY that the host names, behind one convention.
//
// A wave is made of teams of 16 lanes. Lane r of a team holds a fragment of row r of A and of column r of B:
// FRAGMENT neighbouring elements of the 16, from fragment_start(team). It gets SUMS results of column r.
//
// If each lane r takes line line_of_a(r) of some matrix as its row of A, then a team's results are those of
// the SUMS neighbouring lines from team * SUMS, in order.

#pragma once

#include "../kernels-common/dialect/common.h"
#include "../kernels-common/dialect/element.h"

#if FAMILY == MFMA
constexpr int WAVE = 64, FRAGMENT = 4;
#define MULTIPLY_F16(a, b, sums) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, sums, 0, 0, 0)
#define MULTIPLY_BF16(a, b, sums) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, sums, 0, 0, 0)
#elif FAMILY == WMMA_11
constexpr int WAVE = 32, FRAGMENT = 16;
#define MULTIPLY_F16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#define MULTIPLY_BF16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#elif FAMILY == WMMA_12
constexpr int WAVE = 32, FRAGMENT = 8;
#define MULTIPLY_F16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#define MULTIPLY_BF16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#else
#error "FAMILY must name a family of matrix instructions"
#endif

constexpr int SUMS = 16 * 16 / WAVE;

// On gfx11 both teams hold whole rows, and get alternate rows of the result.
DEVICE uint fragment_start(uint team) { return team * FRAGMENT % 16; }
DEVICE uint line_of_a(uint r) { return FAMILY == WMMA_11 ? r % 2 * 8 + r / 2 : r; }

#if TYPE == F16
typedef _Float16 Fragment __attribute__((vector_size(2 * FRAGMENT)));
#define MULTIPLY MULTIPLY_F16
#elif TYPE == BF16
typedef short Fragment __attribute__((vector_size(2 * FRAGMENT)));
#define MULTIPLY MULTIPLY_BF16
#else
#error "the matrix units have no instruction for this TYPE"
#endif

typedef float Sums __attribute__((vector_size(4 * SUMS)));
