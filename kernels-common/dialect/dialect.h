// The C that CUDA, HIP and OpenCL 1.2 share. It assumes no warp width, no float atomics and no progress
// between work-groups. A vendor's prelude comes before this file, and defines:
//
//   SPARSEFOLD_CUDA, _HIP or _OPENCL  whichever is compiling
//   uint, ushort, i64, u64            integer types; uint4, int4, uint2, int2 and float4 are built in
//   KERNEL(threads)                   starts an entry point that has this work-group size; returns void
//   DEVICE                            starts an inlined function
//   GLOBAL, LOCAL, RESTRICT           qualify pointers
//   SHARED                            declares a work-group's variable, in a kernel's outermost scope
//   THREAD, GROUP, GROUP_COUNT        the thread's number in its work-group, the group's, and how many there are
//   BARRIER()                         orders a work-group's accesses to shared memory
//   popcount, clz, mul_hi, min, max,  as in OpenCL; popcount also takes u64
//   as_float, as_uint, fma, floor, exp, expm1, tanh, erf, rsqrt
//   atomic_add, atomic_or, atomic_max, atomic_xchg, atomic_cmpxchg
//                                     as in OpenCL, on global and shared uint
//   half_to_float, float_to_half      between float and the ushort bits of a half, to nearest even
//   divide(a, b)                      a correctly rounded float division
//
// Where a warp has 32 threads it may also define, as macros:
//   sum_in_warp(value)                the sum of the thread's value and those of the lower threads in its warp
//   swap_in_warp(value, distance)     the float of the thread whose number is this one's XOR `distance`
//
// Users' kernels see this file and may include element.h, so a name that is added to either could break one.

#pragma once

// A program may choose another work-group size.
#ifndef THREADS
#define THREADS 256
#endif

// Visits each of `count` items once, however many work-groups were launched.
#define FOR_EACH(i, count) \
    _Pragma("unroll 1") for (u64 i = (u64)GROUP * THREADS + THREAD; i < (count); i += (u64)GROUP_COUNT * THREADS)

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
