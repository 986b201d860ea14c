// The instructions that the matrix-unit kernels share, from sm_75 on. Shared memory is addressed by number.
//
// Operands are handled as bytes: a chunk is 16 of them, and a matrix instruction reduces over two chunks,
// which are 32 bytes, 16 halves or 8 floats. Floats are multiplied as TF32, or if the host sets FULL_FLOATS
// as three products of their two TF32 parts, which is as accurate as f32.

#pragma once

#include "../kernels-common/dialect/element.h"

constexpr int CHUNK = 16 / sizeof(Element);

// How instructions spell the depth of two chunks and the types, and how inline assembly takes a sum.
#if TYPE == I8
#define SLICE "k32"
#define OPERAND_TYPES ".s8.s8"
#elif TYPE == F32
#define SLICE "k8"
#define OPERAND_TYPES ".tf32.tf32"
#elif TYPE == F16
#define SLICE "k16"
#define OPERAND_TYPES ".f16.f16"
#elif TYPE == BF16
#define SLICE "k16"
#define OPERAND_TYPES ".bf16.bf16"
#else
#error "the matrix units have no instruction for this TYPE"
#endif

#if TYPE == I8
#define SUM_TYPE "s32"
#define SUM "+r"
#else
#define SUM_TYPE "f32"
#define SUM "+f"
#endif
#define FOUR_SUMS(i) SUM(sums[i]), SUM(sums[i + 1]), SUM(sums[i + 2]), SUM(sums[i + 3])

extern __shared__ __align__(1024) unsigned char shared_memory[];

DEVICE uint shared_address(const void* pointer) { return (uint)__cvta_generic_to_shared(pointer); }

// Where a chunk lies among rows of 128 bytes, so that a column of chunks falls in different banks.
DEVICE uint swizzled(uint row, uint chunk) { return row * 128 + ((chunk ^ row % 8) << 4); }

// `base + index * BYTES` in one instruction, which the compiler would otherwise spread over several.
template <int BYTES>
DEVICE const char* advanced(const void* base, int index) {
    const char* address;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "n"(BYTES), "l"(base));
    return address;
}

// Starts to copy a chunk, or else zeros without reading `from`. sm_75 has no asynchronous copy, and finishes it at
// once.
DEVICE void copy_chunk(uint to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0));
#else
    const uint4 chunk = present ? *(const uint4*)from : uint4{};
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(chunk.x), "r"(chunk.y), "r"(chunk.z),
                 "r"(chunk.w)
                 : "memory");
#endif
}

DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING>
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

DEVICE void await_all_copies() { commit_copies(), await_copies<0>(); }

// Tells the compiler that a value is the same across a warp.
DEVICE uint warp_uniform(uint value) { return __shfl_sync(~0u, value, 0); }

// Loads four matrices of 8 chunks. Lane 8j + i gives the address of row i of matrix j.
DEVICE void load_matrices(uint (&to)[4], uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

DEVICE void load_matrices_transposed(uint (&to)[4], uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

// Adds a 16x8 product to `sums`. Lane l holds columns 2 (l % 4) and the next, of rows l / 4 and l / 4 + 8.
DEVICE void mma(Sum* sums, const uint (&a)[4], uint b0, uint b1) {
#if __CUDA_ARCH__ < 800 && TYPE == I8
    UNROLL for (int i = 0; i < 4; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : SUM(sums[i % 2 * 2]), SUM(sums[i % 2 * 2 + 1])
            : "r"(a[i]), "r"(i / 2 ? b1 : b0));
#elif __CUDA_ARCH__ < 800
    UNROLL for (int k = 0; k < 2; k++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : FOUR_SUMS(0)
            : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k ? b1 : b0));
#else
    asm("mma.sync.aligned.m16n8" SLICE ".row.col." SUM_TYPE OPERAND_TYPES "." SUM_TYPE
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : FOUR_SUMS(0)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// The host sets this for the kernels of two_of_four.cuh, whose products are transposed.
#ifndef TWO_OF_FOUR
#define TWO_OF_FOUR 0
#endif

// A warp's sums: for each band of 16 rows, four for every 8 columns.
template <int BANDS>
using Sums = Sum[BANDS][(TWO_OF_FOUR ? REGISTER_ROWS : REGISTER_COLUMNS) / 2];

// A wide slice of full floats has work enough to hide its loads, and several would spill.
#if FULL_FLOATS && REGISTER_ROWS * REGISTER_COLUMNS > 1024
#define SLICES_UNROLLED NO_UNROLL
#else
#define SLICES_UNROLLED UNROLL
#endif

// The matrix unit would truncate a float, which shrinks every sum.
DEVICE uint round_to_tf32(uint bits) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_float(bits)));
#elif __CUDA_ARCH__ >= 800
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_float(bits)));
    bits &= ~0x1FFFu;
#endif
    return bits;
}

DEVICE bool is_finite(float value) { return fabsf(value) < as_float(0x7F800000); }

// Four words of an operand. For full floats, `low` is what TF32 leaves of them.
struct Operand {
    uint high[4], low[4];

    // `high` holds the words as they were loaded.
    __forceinline__ void split() {
        UNROLL for (int i = 0; TYPE == F32 && i < 4; i++) {
            const uint whole = high[i];
            high[i] = round_to_tf32(whole);
            low[i] = as_uint(as_float(whole) - as_float(high[i]));
        }
    }
};

// A warp's sums under mma.sync.
template <int BANDS>
struct Products {
    Sums<BANDS> sums = {};
#if FULL_FLOATS
    Sums<BANDS> corrections = {};
#endif

    // Adds the product of one slice of the reduction. `load_a` fetches a band, and `load_b` 16 columns.
    template <class LoadA, class LoadB>
    __forceinline__ void add_slice(LoadA load_a, LoadB load_b) {
        Operand a[BANDS], b;
        UNROLL for (int band = 0; band < BANDS; band++) load_a(a[band].high, band * 16), a[band].split();
        UNROLL for (int column = 0; column < REGISTER_COLUMNS; column += 16) {
            load_b(b.high, column), b.split();
            UNROLL for (int band = 0; band < BANDS; band++)
                UNROLL for (int word = 0; word < 4; word += 2) add(band, column / 2 + 2 * word, a[band], b, word);
        }
    }

    __forceinline__ void add(int band, int first, const Operand& a, const Operand& b, int word) {
#if FULL_FLOATS
        // The matrix unit also truncates its sums, so the large one is kept outside it.
        Sum part[4] = {};
        mma(&corrections[band][first], a.low, b.high[word], b.high[word + 1]);
        mma(part, a.high, b.high[word], b.high[word + 1]);
        mma(&corrections[band][first], a.high, b.low[word], b.low[word + 1]);
        UNROLL for (int i = 0; i < 4; i++) sums[band][first + i] += part[i];
#else
        mma(&sums[band][first], a.high, b.high[word], b.high[word + 1]);
#endif
    }

    __forceinline__ const Sums<BANDS>& total() {
#if FULL_FLOATS
        // An infinite operand makes its correction NaN, and only the large sum tells which the result is.
        UNROLL for (int band = 0; band < BANDS; band++)
            UNROLL for (int i = 0; i < REGISTER_COLUMNS / 2; i++)
                if (is_finite(sums[band][i])) sums[band][i] += corrections[band][i];
#endif
        return sums;
    }
};
