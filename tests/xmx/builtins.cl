// The builtins of cl_intel_subgroup_matrix_multiply_accumulate and cl_intel_subgroup_2d_block_io that the kernels use, in
// software. As on a card, they exist only in the form for the narrowest sub-group, and other sub-groups get nonsense.

#if STAND_IN_LANES == 16
typedef short8 StandInLeft;
#else
typedef int8 StandInLeft;
#endif

// The floats of eight rows' elements.
static float8 stand_in_widen(uint8 words, bool is_bfloat) {
    const ushort8 bits = convert_ushort8(words);
    return is_bfloat ? as_float8(words << 16) : vload_half8(0, (const half*)&bits);
}

static float8 stand_in_mad(StandInLeft a, int8 b, float8 sums, bool is_bfloat) {
    const uint8 rows = as_uint8(convert_int8(a));
    float column[2][8];
    vstore8(stand_in_widen(as_uint8(b), is_bfloat), 0, column[0]);
    vstore8(stand_in_widen(as_uint8(b) >> 16, is_bfloat), 0, column[1]);
    _Pragma("unroll 1") for (uint k = 0; k < 16; k++) {
        const uint8 held = intel_sub_group_shuffle(rows, STAND_IN_LANES == 16 ? k : k / 2);
        sums += stand_in_widen(STAND_IN_LANES == 16 ? held : held >> k % 2 * 16, is_bfloat) * column[k % 2][k / 2];
    }
#ifdef WRONG_LAYOUT
    sums = sums.s10325476;
#endif
    return get_max_sub_group_size() == STAND_IN_LANES ? sums : NAN;
}

static int8 stand_in_byte_mad(StandInLeft a, int8 b, int8 sums) {
    const int held = 32 / STAND_IN_LANES;
    const int8 rows = convert_int8(a);
    int column[8];
    vstore8(b, 0, column);
    _Pragma("unroll 1") for (int k = 0; k < 32; k++)
        sums += (intel_sub_group_shuffle(rows, k / held) << (24 - k % held * 8) >> 24) * (char)(column[k / 4] >> k % 4 * 8);
#ifdef WRONG_LAYOUT
    sums = sums.s10325476;
#endif
    return get_max_sub_group_size() == STAND_IN_LANES ? sums : -1;
}

// A surface that breaks the extension's rules gives NaN.
static void stand_in_block_read(global const void* base, int width, int height, int pitch, int2 corner, ushort* rows) {
    const bool is_valid = (size_t)base % 64 == 0 && width >= 64 && width % 4 == 0 && pitch >= width && pitch % 16 == 0 &&
                          corner.x % 2 == 0 && get_max_sub_group_size() == 16;
    const int x = corner.x + get_sub_group_local_id();
    for (int i = 0, y = corner.y; i < 8; i++, y++)
        rows[i] = !is_valid ? 0xFFFF : 2 * x < width && y < height ? ((global const ushort*)base)[(long)y * pitch / 2 + x] : 0;
}

#define intel_sub_group_2d_block_read_16b_8r16x1c stand_in_block_read
#define intel_sub_group_2d_block_prefetch_16b_8r16x2c(base, width, height, pitch, corner)
#define intel_sub_group_i8_i8_matrix_mad_k32 stand_in_byte_mad
#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sums) stand_in_mad(a, b, sums, false)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, sums) stand_in_mad(a, b, sums, true)
