// The part of HIP's language that sparsefold's kernels use, for the host's compiler. No standard header is
// included, which keeps each build short.

#include "machine.h"

static const Machine* machine;

#define __global__
#define __device__
#define __forceinline__ inline
// `build` gives each kernel a section of its own.
#define __shared__ static __attribute__((section("lds")))

struct Dimensions { unsigned x; };
#define threadIdx Dimensions{machine->thread}
#define blockIdx Dimensions{machine->group}
#define gridDim Dimensions{machine->groups}
#define __syncthreads machine->barrier

template <class T> struct alignas(2 * sizeof(T)) Vector2 { T x, y; };
template <class T> struct alignas(4 * sizeof(T)) Vector4 { T x, y, z, w; };
using int2 = Vector2<int>;
using uint2 = Vector2<unsigned>;
using int4 = Vector4<int>;
using uint4 = Vector4<unsigned>;
using float4 = Vector4<float>;

template <class T> static inline T min(T a, T b) { return b < a ? b : a; }
template <class T> static inline T max(T a, T b) { return a < b ? b : a; }
#define expf __builtin_expf
#define expm1f __builtin_expm1f
#define tanhf __builtin_tanhf
#define erff __builtin_erff
#define rsqrtf(x) (1.0f / __builtin_sqrtf(x))
static inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
static inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long)a * b >> 32; }
static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

// One lane runs at a time, so these need no locks.
static inline unsigned atomicExch(unsigned* at, unsigned value) {
    const unsigned old = *at;
    *at = value;
    return old;
}
static inline unsigned atomicAdd(unsigned* at, unsigned value) { return atomicExch(at, *at + value); }
static inline unsigned atomicOr(unsigned* at, unsigned value) { return atomicExch(at, *at | value); }
static inline unsigned atomicMax(unsigned* at, unsigned value) { return atomicExch(at, max(*at, value)); }
static inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) { return atomicExch(at, *at == expected ? value : *at); }

#define __bf16 short
#define amdgpu_waves_per_eu(least)
#define __builtin_amdgcn_sched_barrier(mask)

// Kernels use this only where all lanes agree.
static inline unsigned __builtin_amdgcn_readfirstlane(unsigned value) { return value; }

// Each byte of `selectors` picks one of the eight bytes of the two words.
static inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selectors) {
    const unsigned long both = (unsigned long)high << 32 | low;
    const auto byte = [&](int i) { return unsigned(both >> 8 * (selectors >> 8 * i & 7) & 255) << 8 * i; };
    return byte(0) | byte(1) | byte(2) | byte(3);
}

template <unsigned FAMILIES, Type ELEMENT, unsigned K, class Operand, class Sums>
static inline Sums matrix_instruction(Operand a, Operand b, Sums sums, int = 0, int = 0, int = 0) {
    constexpr unsigned SIZE = ELEMENT == Type::f32 ? 4 : ELEMENT == Type::i8 ? 1 : 2;
    static_assert(sizeof(Operand) == K * SIZE / (FAMILIES == GFX11 ? 1 : FAMILIES == GFX12 ? 2 : 4));
    machine->multiply({FAMILIES, ELEMENT, K, &a, &b, &sums});
    return sums;
}

template <unsigned FAMILIES, class Operand, class Sums>
static inline Sums byte_wmma(bool a_is_signed, Operand a, bool b_is_signed, Operand b, Sums sums, bool saturates) {
    if (!a_is_signed || !b_is_signed || saturates) __builtin_trap();
    return matrix_instruction<FAMILIES, Type::i8, 16>(a, b, sums);
}

constexpr unsigned GFX9 = GFX908 | GFX90A | GFX942 | GFX950;
#define __builtin_amdgcn_mfma_f32_16x16x4f32 matrix_instruction<GFX9, Type::f32, 4>
#define __builtin_amdgcn_mfma_f32_16x16x16f16 matrix_instruction<GFX9, Type::f16, 16>
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 matrix_instruction<GFX950, Type::f16, 32>
#define __builtin_amdgcn_mfma_f32_16x16x8bf16 matrix_instruction<GFX908 | GFX90A, Type::bf16, 8>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k matrix_instruction<GFX9 & ~GFX908, Type::bf16, 16>
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 matrix_instruction<GFX950, Type::bf16, 32>
#define __builtin_amdgcn_mfma_i32_16x16x16i8 matrix_instruction<GFX908 | GFX90A, Type::i8, 16>
#define __builtin_amdgcn_mfma_i32_16x16x32_i8 matrix_instruction<GFX942 | GFX950, Type::i8, 32>
#define __builtin_amdgcn_mfma_i32_16x16x64_i8 matrix_instruction<GFX950, Type::i8, 64>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 matrix_instruction<GFX11, Type::f16, 16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 matrix_instruction<GFX11, Type::bf16, 16>
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32 byte_wmma<GFX11>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 matrix_instruction<GFX12, Type::f16, 16>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 matrix_instruction<GFX12, Type::bf16, 16>
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12 byte_wmma<GFX12>

// Reads each argument as its parameter's type. A braced list is evaluated from left to right.
template <class... Parameters>
static inline void unpack(void (*kernel)(Parameters...), void** arguments) {
    struct Call {
        Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    Call{kernel, *(Parameters*)*arguments++...};
}

template <auto KERNEL>
static void run_lane(const Machine* current, void** arguments) {
    machine = current;
    unpack(KERNEL, arguments);
}

template <class Kernel> constexpr unsigned char ARGUMENT_SIZES[] = {0};
template <class... Arguments> constexpr unsigned char ARGUMENT_SIZES<void(Arguments...)>[] = {sizeof(Arguments)..., 0};
