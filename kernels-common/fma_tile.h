// A block product in plain float arithmetic, from operands in shared memory.
//
// Operands are float[DEPTH][rows or columns, and 4 of padding]. A thread owns REGISTER_ROWS by
// REGISTER_COLUMNS sums, in runs of four that are spread over the block so that its reads never conflict.

#define ROW_PITCH (BLOCK_ROWS + 4)
#define COLUMN_PITCH (BLOCK_COLUMNS + 4)
#define THREADS_ACROSS (BLOCK_COLUMNS / REGISTER_COLUMNS)
#define THREADS_DOWN (BLOCK_ROWS / REGISTER_ROWS)

// The fours of each operand that a thread fetches in one step.
#define ROW_FETCHES DIVIDE_UP(BLOCK_ROWS * DEPTH / 4, THREADS)
#define COLUMN_FETCHES DIVIDE_UP(BLOCK_COLUMNS * DEPTH / 4, THREADS)

DEVICE uint own_row(int i) { return (i / 4 * THREADS_DOWN + THREAD / THREADS_ACROSS) * 4 + i % 4; }
DEVICE uint own_column(int j) { return (j / 4 * THREADS_ACROSS + THREAD % THREADS_ACROSS) * 4 + j % 4; }

DEVICE void fetch_four(bool present, GLOBAL const Element* from, float* to) {
    to[0] = to[1] = to[2] = to[3] = 0.0f;
    if (present) load_four(from, to);
}

DEVICE void read_four(LOCAL const float4* from, float* to) {
    const float4 four = *from;
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

DEVICE void multiply(LOCAL const float4* rows, LOCAL const float4* columns, float sums[REGISTER_ROWS][REGISTER_COLUMNS]) {
    UNROLL for (int k = 0; k < DEPTH; k++) {
        float a[REGISTER_ROWS], b[REGISTER_COLUMNS];
        UNROLL for (int i = 0; i < REGISTER_ROWS; i += 4) read_four(rows + k * (ROW_PITCH / 4) + own_row(i) / 4, a + i);
        UNROLL for (int j = 0; j < REGISTER_COLUMNS; j += 4) read_four(columns + k * (COLUMN_PITCH / 4) + own_column(j) / 4, b + j);
        UNROLL for (int i = 0; i < REGISTER_ROWS; i++)
            UNROLL for (int j = 0; j < REGISTER_COLUMNS; j++) sums[i][j] = fma(a[i], b[j], sums[i][j]);
    }
}
