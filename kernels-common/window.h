// A window and a rule that are known at compile time.
//
// The host sets KERNEL0, STRIDE0, PADDING0 and DILATION0 and their like for all four axes, OFFSETS, and
// TRANSPOSED for the rule. Positions are 64 bits wide, so that no coords overflow.

#define ON_AXIS(name, axis) ((axis) == 0 ? name##0 : (axis) == 1 ? name##1 : (axis) == 2 ? name##2 : name##3)

#if OFFSETS <= 32
#define FOR_EACH_OFFSET(offset) UNROLL for (int offset = 0; offset < OFFSETS; offset++)
#else
#define FOR_EACH_OFFSET(offset) for (int offset = 0; offset < OFFSETS; offset++)
#endif

DEVICE int tap_of(int offset, int axis) {
    const int faster = (axis < 1 ? KERNEL1 : 1) * (axis < 2 ? KERNEL2 : 1) * (axis < 3 ? KERNEL3 : 1);
    return (int)((uint)offset / faster % ON_AXIS(KERNEL, axis));
}

// Sets `read` to the site that `site` reads through an offset, and returns whether there is one.
DEVICE bool site_read(Site site, int offset, Site* read) {
    bool exists = true;
    read->at[0] = site.at[0];
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const i64 at = site.at[1 + axis], stride = ON_AXIS(STRIDE, axis);
        const i64 shift = (i64)tap_of(offset, axis) * ON_AXIS(DILATION, axis) - ON_AXIS(PADDING, axis);
        const i64 position = TRANSPOSED ? (at - shift) / stride : at * stride + shift;
        read->at[1 + axis] = (int)position;
        exists &= (!TRANSPOSED || position * stride == at - shift) && position == (int)position;
    }
    return exists;
}
