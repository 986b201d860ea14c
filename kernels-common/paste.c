// Copies a matrix of FROM_TYPE into a block of a matrix of TYPE.

#if FROM_TYPE == F32
typedef uint From;
#else
typedef ushort From;
#endif

DEVICE Element convert(From value) {
#if FROM_TYPE == TYPE
    return value;
#elif FROM_TYPE == F32
    return narrow(as_float(value));
#elif FROM_TYPE == F16
    return narrow(half_to_float(value));
#else
    return narrow(bfloat_to_float(value));
#endif
}

// `start` is the block's first element, and `width` the output's.
KERNEL(THREADS) paste(GLOBAL const From* RESTRICT input, u64 count, u64 columns, u64 start, u64 width, GLOBAL Element* RESTRICT output) {
    FOR_EACH(i, count) output[start + (columns == width ? i : i / columns * width + i % columns)] = convert(input[i]);
}
