// The C that CUDA, HIP and OpenCL 1.2 share. It assumes no warp width, no float atomics and no progress
// between work-groups. A vendor's prelude comes before this file, and defines:
//
//   uint, ushort, i64, u64            integer types; uint4, int4, uint2, int2 and float4 are built in
//   KERNEL(threads)                   starts an entry point that has this work-group size; returns void
//   DEVICE                            starts an inlined function
//   GLOBAL, LOCAL, RESTRICT           qualify pointers
//   SHARED                            declares a work-group's variable, in a kernel's outermost scope
//   THREAD, GROUP, GROUP_COUNT        the thread's number in its work-group, the group's, and how many there are
//   BARRIER()                         orders a work-group's accesses to shared memory
//   popcount, clz, mul_hi, min, max,  as in OpenCL; popcount also takes u64
//   as_float, as_uint, fma, floor, exp, erf, rsqrt
//   atomic_add, atomic_or, atomic_max, atomic_xchg, atomic_cmpxchg
//                                     as in OpenCL, on global and shared uint
//   half_to_float, float_to_half      between float and the ushort bits of a half, to nearest even
//   divide(a, b)                      a correctly rounded float division
//
// Where a warp has 32 threads it may also define, as a macro:
//   sum_in_warp(value)                the sum of the thread's value and those of the lower threads in its warp

// Solvers choose their own work-group size.
#ifndef THREADS
#define THREADS 256
#endif

// Visits each of `count` items once, however many work-groups were launched.
#define FOR_EACH(i, count) \
    _Pragma("unroll 1") for (u64 i = (u64)GROUP * THREADS + THREAD; i < (count); i += (u64)GROUP_COUNT * THREADS)

// The size of some sites. On a tape `most_rows` is only a bound, and the device keeps a record from
// extents[record] on: the true rows, which may exceed it; the batch size; each axis's extent.
#define EXTENTS_PARAMETERS(qualifier) uint most_rows, GLOBAL qualifier uint* extents, uint record
#define LIVE_ROWS (extents ? min(most_rows, extents[record]) : most_rows)

#define UNROLL _Pragma("unroll")
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))

DEVICE uint lowest_bit(uint bits) { return 31 - clz(bits & (0u - bits)); }

// A bijection that spreads every bit of its input over the high bits of its result.
DEVICE uint scramble(uint bits) {
    bits *= 0x9E3779B1u;
    return (bits ^ bits >> 15) * 0x85EBCA6Bu;
}
