// Picks rows by their numbers, in units of UNIT_BYTES, which divides a row.

#include "../dialect/common.h"

typedef struct __attribute__((aligned(UNIT_BYTES))) {
#if UNIT_BYTES >= 4
    uint at[UNIT_BYTES / 4];
#else
    unsigned char at[UNIT_BYTES];
#endif
} Unit;

// `columns` and `count` are in units. The numbers are `pitch` apart, and one that is no row gives zeros.
KERNEL(THREADS) gather(GLOBAL const Unit* RESTRICT input, uint input_rows, u64 columns,
                       GLOBAL const uint* RESTRICT rows, uint pitch, u64 count, GLOBAL Unit* RESTRICT output) {
    FOR_EACH(i, count) {
        const u64 target = divide_sizes(i, columns);
        const uint row = rows[target * pitch];
        Unit unit = {{0}};
        if (row < input_rows) unit = input[row * columns + (i - target * columns)];
        output[i] = unit;
    }
}
