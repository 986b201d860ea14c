// Copies a matrix of FROM_TYPE into a block of a matrix of TYPE.

#if FROM_TYPE == F32
typedef uint From;
#elif FROM_TYPE == I8
typedef Byte From;
#else
typedef ushort From;
#endif

DEVICE Element convert(From value) { return FROM_TYPE == TYPE ? (Element)value : narrow(widen_as(FROM_TYPE, value)); }

// `start` is the block's first element, and `width` the output's.
KERNEL(THREADS) paste(GLOBAL const From* RESTRICT input, u64 count, u64 columns, u64 start, u64 width, GLOBAL Element* RESTRICT output) {
    FOR_EACH(i, count) output[start + (columns == width ? i : i / columns * width + i % columns)] = convert(input[i]);
}

// Four elements that are aligned to their joint size.
typedef struct __attribute__((aligned(4 * sizeof(From)))) { From at[4]; } FourFrom;

DEVICE FourElements convert_four(FourFrom from) {
    FourElements to;
    UNROLL for (int j = 0; j < 4; j++) to.at[j] = convert(from.at[j]);
    return to;
}

// The same when both are aligned, and all sizes count fours.
KERNEL(THREADS) paste_fours(GLOBAL const FourFrom* RESTRICT input, u64 count, u64 columns, u64 start, u64 width,
                            GLOBAL FourElements* RESTRICT output) {
    FOR_EACH(i, count) output[start + i + i / columns * (width - columns)] = convert_four(input[i]);
}

// The same for a whole matrix, when both are aligned.
KERNEL(THREADS) cast(GLOBAL const From* RESTRICT input, u64 count, GLOBAL Element* RESTRICT output) {
    FOR_EACH(i, count / 4) ((GLOBAL FourElements*)output)[i] = convert_four(((GLOBAL const FourFrom*)input)[i]);
    FOR_EACH(i, count % 4) output[count - 1 - i] = convert(input[count - 1 - i]);
}
