// The dialect of kernels-common/dialect/dialect.h in OpenCL C 1.2, which needs no extension. The build options may
// define SUB_GROUP_SIZE and DIVISION_IS_ROUNDED.

#define SPARSEFOLD_OPENCL 1

typedef long i64;
typedef ulong u64;

#ifdef SUB_GROUP_SIZE
#define KERNEL(threads) \
    __kernel __attribute__((intel_reqd_sub_group_size(SUB_GROUP_SIZE), reqd_work_group_size(threads, 1, 1))) void
#else
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#endif
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define RESTRICT restrict
#define THREAD ((uint)get_local_id(0))
#define GROUP ((uint)get_group_id(0))
#define GROUP_COUNT ((uint)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

// Every device can load and store halves, even one that cannot compute with them.
DEVICE float half_to_float(ushort bits) { return vload_half(0, (const half*)&bits); }

DEVICE ushort float_to_half(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (half*)&bits);
    return bits;
}

#ifdef DIVISION_IS_ROUNDED
DEVICE float divide(float a, float b) { return a / b; }
#else
// OpenCL's own division may be 2.5 units off, which would put points in the wrong voxels. This divides the
// mantissas as integers, and keeps whether anything remained in the lowest bit for the rounding.
DEVICE float divide(float a, float b) {
    if (a == 0.0f || b == 0.0f || !isfinite(a) || !isfinite(b)) return a / b;
    int a_exponent, b_exponent;
    const u64 dividend = (u64)(fabs(frexp(a, &a_exponent)) * 0x1p24f) << 27;
    const u64 divisor = (u64)(fabs(frexp(b, &b_exponent)) * 0x1p24f);
    const float quotient = convert_float_rte((uint)(dividend / divisor) | (dividend % divisor != 0));
    return ldexp((a < 0.0f) != (b < 0.0f) ? -quotient : quotient, a_exponent - b_exponent - 27);
}
#endif
