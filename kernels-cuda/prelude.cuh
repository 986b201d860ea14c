// CUDA's spelling of the dialect in kernels-common/dialect/dialect.h. NVRTC has no headers.

#define SPARSEFOLD_CUDA 1

typedef unsigned int uint;
typedef unsigned short ushort;
typedef long long i64;
typedef unsigned long long u64;

#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads) void
#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define RESTRICT __restrict__
#define SHARED __shared__
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define GROUP_COUNT gridDim.x
#define BARRIER() __syncthreads()

#define clz __clz
#define mul_hi __umulhi
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define divide __fdiv_rn
#define exp expf
#define expm1 expm1f
#define tanh tanhf
#define erf erff
#define rsqrt rsqrtf
#define atomic_add atomicAdd
#define atomic_or atomicOr
#define atomic_max atomicMax
#define atomic_xchg atomicExch
#define atomic_cmpxchg atomicCAS

DEVICE uint popcount(uint bits) { return __popc(bits); }
DEVICE uint popcount(u64 bits) { return __popcll(bits); }

#define swap_in_warp(value, distance) __shfl_xor_sync(~0u, value, distance)

#define sum_in_warp sum_in_warp
DEVICE uint sum_in_warp(uint value) {
    _Pragma("unroll") for (uint step = 1; step < 32; step *= 2) {
        const uint lower = __shfl_up_sync(~0u, value, step);
        if (THREAD % 32 >= step) value += lower;
    }
    return value;
}

DEVICE float half_to_float(ushort bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE ushort float_to_half(float value) {
    ushort bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

#if __CUDA_ARCH__ >= 750
#define floats_to_bytes floats_to_bytes
DEVICE uint floats_to_bytes(float a, float b, float c, float d) {
    uint high, bytes;
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(__float2int_rn(d)), "r"(__float2int_rn(c)));
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"
        : "=r"(bytes)
        : "r"(__float2int_rn(b)), "r"(__float2int_rn(a)), "r"(high));
    return bytes;
}
#endif
