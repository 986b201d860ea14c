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

#define __builtin_amdgcn_sched_barrier(mask)

template <Family FAMILY, bool IS_BF16, class Fragment, class Sums>
static inline Sums matrix_instruction(Fragment a, Fragment b, Sums sums, int = 0, int = 0, int = 0) {
    machine->multiply({FAMILY, IS_BF16, &a, &b, (float*)&sums});
    return sums;
}

#define __builtin_amdgcn_mfma_f32_16x16x16f16 matrix_instruction<Family::mfma, false>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k matrix_instruction<Family::mfma, true>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 matrix_instruction<Family::wmma_11, false>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 matrix_instruction<Family::wmma_11, true>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 matrix_instruction<Family::wmma_12, false>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 matrix_instruction<Family::wmma_12, true>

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
