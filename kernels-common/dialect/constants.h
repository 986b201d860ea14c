// The numbers that the host and the kernels must agree on. The host reads each plain `#define NAME number` of this
// folder when it is built.

#pragma once

// The operations of a chain. A step's code has one in its low OPERATION_BITS, and a type above them.
#define OPERATION_BITS 5
#define NOTHING 0
#define BIAS 1
#define SCALE 2
#define NORMALIZE 3
#define PRELU 4
#define RESIDUAL 5
#define PRODUCT 6
#define MULTIPLY_BY 7
#define AT_LEAST 8
#define LEAKY_RELU 9
#define GELU 10
#define GELU_TANH 11
#define SILU 12
#define SIGMOID 13
#define ELU 14
#define TANH 15
#define CLAMP 16
#define ROUND 17

// The ways to combine rows.
#define POOL_MAX 0
#define POOL_MAX_FROM_ZERO 1
#define POOL_AVERAGE 2
#define POOL_SUM 3

// The words of an index of sites that come before its ranks.
#define INDEX_HEAD 16
// The listed offsets that one launch writes out.
#define LISTED_AT_ONCE 8

// The items that one thread of a counting or compacting kernel takes.
#define RUN 8
// The columns that one work-group of a sum over rows takes.
#define STRIP 32
// The side of the square of channels that one work-group of `arrange_weight` takes.
#define SQUARE 32
// The values of a digit of the radix sort.
#define DIGITS 16

// The sample sort: the most samples, the bits that divide a bucket further, the buckets that one thread scans, and the
// samples that one work-group ranks.
#define MAX_SAMPLES 2048
#define FINE_BITS 6
#define SCANNED_BY_THREAD 4
#define RANKED 16

// The generations of AMD's matrix instructions: gfx908, gfx90a, gfx942, gfx950, gfx11 and gfx12.
#define CDNA1 1
#define CDNA2 2
#define CDNA3 3
#define CDNA4 4
#define RDNA3 5
#define RDNA4 6
