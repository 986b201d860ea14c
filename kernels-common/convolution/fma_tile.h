// A block product in plain arithmetic, from operands in shared memory.
//
// Operands are Factor[LAYERS][rows or columns, and 4 of padding]. A thread owns REGISTER_ROWS by
// REGISTER_COLUMNS sums, in runs of four that are spread over the block so that its reads never conflict.

#pragma once

#include "../dialect/element.h"

// A factor is a float, or four bytes of the reduction, whose product many GPUs take in one instruction.
#if TYPE == I8
#define PACKED 4
// A compiler that unpacks the bytes would spill those of several layers.
#define LAYERS_UNROLLED NO_UNROLL
typedef int Factor;
typedef int4 Factor4;

DEVICE int multiply_factors(int a, int b, int sum) {
    UNROLL for (int bit = 0; bit < 32; bit += 8) sum += (signed char)(a >> bit) * (signed char)(b >> bit);
    return sum;
}

DEVICE void fetch_factors(bool present, GLOBAL const Element* from, int* to) {
    int4 four;
    four.x = four.y = four.z = four.w = 0;
    if (present) four = *(GLOBAL const int4*)from;
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}
#else
#define PACKED 1
#define LAYERS_UNROLLED UNROLL
typedef float Factor;
typedef float4 Factor4;
#define multiply_factors fma
#define fetch_factors fetch_four
#endif

#define LAYERS (DEPTH / PACKED)
#define ROW_PITCH (BLOCK_ROWS + 4)
#define COLUMN_PITCH (BLOCK_COLUMNS + 4)
#define THREADS_ACROSS (BLOCK_COLUMNS / REGISTER_COLUMNS)
#define THREADS_DOWN (BLOCK_ROWS / REGISTER_ROWS)

// The fours of each operand that a thread fetches in one step.
#define ROW_FETCHES DIVIDE_UP(BLOCK_ROWS * LAYERS / 4, THREADS)
#define COLUMN_FETCHES DIVIDE_UP(BLOCK_COLUMNS * LAYERS / 4, THREADS)

DEVICE uint own_row(int i) { return (i / 4 * THREADS_DOWN + THREAD / THREADS_ACROSS) * 4 + i % 4; }
DEVICE uint own_column(int j) { return (j / 4 * THREADS_ACROSS + THREAD % THREADS_ACROSS) * 4 + j % 4; }

DEVICE void read_four(LOCAL const Factor4* from, Factor* to) {
    const Factor4 four = *from;
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

DEVICE void multiply(LOCAL const Factor4* rows, LOCAL const Factor4* columns,
                     Sum sums[REGISTER_ROWS][REGISTER_COLUMNS]) {
    LAYERS_UNROLLED for (int k = 0; k < LAYERS; k++) {
        Factor a[REGISTER_ROWS], b[REGISTER_COLUMNS];
        UNROLL for (int i = 0; i < REGISTER_ROWS; i += 4) read_four(rows + k * (ROW_PITCH / 4) + own_row(i) / 4, a + i);
        UNROLL for (int j = 0; j < REGISTER_COLUMNS; j += 4)
            read_four(columns + k * (COLUMN_PITCH / 4) + own_column(j) / 4, b + j);
        UNROLL for (int i = 0; i < REGISTER_ROWS; i++)
            UNROLL for (int j = 0; j < REGISTER_COLUMNS; j++) sums[i][j] = multiply_factors(a[i], b[j], sums[i][j]);
    }
}
