// Copies from a matrix of FROM_TYPE to one of TYPE.

#include "../dialect/common.h"
#include "../dialect/element.h"

#if FROM_TYPE == F32
typedef uint From;
#elif FROM_TYPE == I8
typedef Byte From;
#elif FROM_TYPE == F16 || FROM_TYPE == BF16
typedef ushort From;
#else
#error "FROM_TYPE must be F32, F16, BF16 or I8"
#endif

DEVICE Element convert(From value) { return FROM_TYPE == TYPE ? (Element)value : narrow(widen_as(FROM_TYPE, value)); }

// So many `columns` of each row are copied, from column `from` of the input to column `to` of the output.
#define BLOCK_PARAMETERS u64 count, u64 columns, u64 from, u64 input_width, u64 to, u64 output_width

KERNEL(THREADS) copy_columns(GLOBAL const From* RESTRICT input, BLOCK_PARAMETERS, GLOBAL Element* RESTRICT output) {
    FOR_EACH(i, count) {
        const u64 row = divide_sizes(i, columns), column = i - row * columns;
        output[row * output_width + to + column] = convert(input[row * input_width + from + column]);
    }
}

// Four elements that are aligned to their joint size.
typedef struct __attribute__((aligned(4 * sizeof(From)))) {
    From at[4];
} FourFrom;

DEVICE FourElements convert_four(FourFrom from) {
    FourElements to;
    UNROLL for (int j = 0; j < 4; j++) to.at[j] = convert(from.at[j]);
    return to;
}

// The same when both are aligned, and all sizes count fours.
KERNEL(THREADS) copy_fours(GLOBAL const FourFrom* RESTRICT input, BLOCK_PARAMETERS,
                           GLOBAL FourElements* RESTRICT output) {
    FOR_EACH(i, count) {
        const u64 row = divide_sizes(i, columns), column = i - row * columns;
        output[row * output_width + to + column] = convert_four(input[row * input_width + from + column]);
    }
}

// The same for a whole matrix, when both are aligned.
KERNEL(THREADS) cast(GLOBAL const From* RESTRICT input, u64 count, GLOBAL Element* RESTRICT output) {
    FOR_EACH(i, count / 4) ((GLOBAL FourElements*)output)[i] = convert_four(((GLOBAL const FourFrom*)input)[i]);
    FOR_EACH(i, count % 4) output[count - 1 - i] = convert(input[count - 1 - i]);
}
