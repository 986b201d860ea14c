// The 16x16 matrix instruction for TYPE of the FAMILY that the host names, behind one convention.
//
// A wave is made of teams of 16 lanes. Lane r of a team holds an `Operand` from row r of A and one from column r of B,
// and gets SUMS results of column r. The teams hold different elements of the reduction, except on RDNA3. Which ones
// does not matter, so long as A and B agree. A lane therefore reads a `Fragment` of neighbouring elements in one wide
// access, and spends it on as many instructions as it takes.
//
// The teams' fragments together are a slice. The host sets NARROW where a slice of 64 bytes would span two offsets.
//
// If each lane r takes line line_of_a(r) of some matrix as its row of A, then a team's results are those of
// the SUMS neighbouring lines from team * SUMS, in order.

#pragma once

#include "../kernels-common/dialect/common.h"
#include "../kernels-common/dialect/element.h"

#define VECTOR(type, count) type __attribute__((vector_size(count * sizeof(type))))

#if FAMILY >= CDNA1 && FAMILY <= CDNA4
constexpr int WAVE = 64, TEAMS = 4;
#define MULTIPLY(a, b, sums) MFMA(a, b, sums, 0, 0, 0)
#if TYPE == F32
typedef float Operand;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x4f32
#elif TYPE == F16 && FAMILY == CDNA4 && !NARROW
typedef VECTOR(_Float16, 8) Operand;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x32_f16
#elif TYPE == F16
typedef VECTOR(_Float16, 4) Operand;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x16f16
#elif TYPE == BF16 && FAMILY == CDNA4 && !NARROW
typedef VECTOR(__bf16, 8) Operand;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x32_bf16
#elif TYPE == BF16 && FAMILY == CDNA1
typedef VECTOR(short, 2) Operand;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x8bf16
#elif TYPE == BF16
typedef VECTOR(short, 4) Operand;
#define MFMA __builtin_amdgcn_mfma_f32_16x16x16bf16_1k
#elif TYPE == I8 && FAMILY == CDNA4
typedef VECTOR(int, 4) Operand;
#define MFMA __builtin_amdgcn_mfma_i32_16x16x64_i8
#elif TYPE == I8 && FAMILY == CDNA3
typedef i64 Operand;
#define MFMA __builtin_amdgcn_mfma_i32_16x16x32_i8
#elif TYPE == I8
typedef int Operand;
#define MFMA __builtin_amdgcn_mfma_i32_16x16x16i8
#endif

#elif FAMILY == RDNA3
constexpr int WAVE = 32, TEAMS = 1;
#if TYPE == F16
typedef VECTOR(_Float16, 16) Operand;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#elif TYPE == BF16
typedef VECTOR(short, 16) Operand;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#elif TYPE == I8
// The flags say that both operands are signed, and that sums do not saturate.
typedef VECTOR(int, 4) Operand;
#define MULTIPLY(a, b, sums) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, a, true, b, sums, false)
#endif

#elif FAMILY == RDNA4
constexpr int WAVE = 32, TEAMS = 2;
#if TYPE == F16
typedef VECTOR(_Float16, 8) Operand;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#elif TYPE == BF16
typedef VECTOR(short, 8) Operand;
#define MULTIPLY __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#elif TYPE == I8
typedef VECTOR(int, 2) Operand;
#define MULTIPLY(a, b, sums) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, a, true, b, sums, false)
#endif
#endif

#ifndef MULTIPLY
#error "this FAMILY has no matrix instruction for this TYPE"
#endif

constexpr int SUMS = 16 * 16 / WAVE;
typedef VECTOR(Sum, SUMS) Sums;

constexpr int FRAGMENT_BYTES = sizeof(Operand) > 16 ? sizeof(Operand) : NARROW ? 8 : 16;
constexpr int SLICE_BYTES = TEAMS * FRAGMENT_BYTES, PARTS = FRAGMENT_BYTES / sizeof(Operand);

struct Fragment {
    Operand parts[PARTS];
};

// On RDNA3 the two teams get alternate rows of the result.
DEVICE uint line_of_a(uint r) { return FAMILY == RDNA3 ? r % 2 * 8 + r / 2 : r; }
