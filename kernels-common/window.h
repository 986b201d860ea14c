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

// The position that `at` reads through a tap. It is rounded toward zero unless the tap `lands`.
DEVICE i64 position_read(int at, int tap, int axis) {
    const i64 shift = (i64)tap * ON_AXIS(DILATION, axis) - ON_AXIS(PADDING, axis);
    return TRANSPOSED ? (at - shift) / ON_AXIS(STRIDE, axis) : (i64)at * ON_AXIS(STRIDE, axis) + shift;
}

DEVICE bool lands(int at, int tap, int axis) {
    const i64 shift = (i64)tap * ON_AXIS(DILATION, axis) - ON_AXIS(PADDING, axis);
    return !TRANSPOSED || (at - shift) % ON_AXIS(STRIDE, axis) == 0;
}

// Sets `read` to the site that `site` reads through an offset, and returns whether there is one.
DEVICE bool site_read(Site site, int offset, Site* read) {
    bool exists = true;
    read->at[0] = site.at[0];
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const i64 position = position_read(site.at[1 + axis], tap_of(offset, axis), axis);
        read->at[1 + axis] = (int)position;
        exists = exists && lands(site.at[1 + axis], tap_of(offset, axis), axis) && position == (int)position;
    }
    return exists;
}
