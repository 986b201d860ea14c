// HIP's spelling of the dialect in kernels-common/dialect/dialect.h. It needs only what hipRTC includes by itself.

#define SPARSEFOLD_HIP 1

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
#define THREAD ((uint)threadIdx.x)
#define GROUP ((uint)blockIdx.x)
#define GROUP_COUNT ((uint)gridDim.x)
#define BARRIER() __syncthreads()

#define clz __clz
#define mul_hi __umulhi
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define fma __builtin_fmaf
#define floor __builtin_floorf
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

DEVICE uint popcount(uint bits) { return __builtin_popcount(bits); }
DEVICE uint popcount(u64 bits) { return __builtin_popcountll(bits); }

// The compiler's options make this correctly rounded.
DEVICE float divide(float a, float b) { return a / b; }

DEVICE float half_to_float(ushort bits) { return __builtin_bit_cast(_Float16, bits); }
DEVICE ushort float_to_half(float value) { return __builtin_bit_cast(ushort, (_Float16)value); }
