// The two builtins of cl_intel_subgroup_matrix_multiply_accumulate that the kernels use, in software.
// As on a card, they exist only in the form for the narrowest sub-group, and other sub-groups get nonsense.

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

#define intel_sub_group_f16_f16_matrix_mad_k16(a, b, sums) stand_in_mad(a, b, sums, false)
#define intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, sums) stand_in_mad(a, b, sums, true)
