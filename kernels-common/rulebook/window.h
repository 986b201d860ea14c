// A window and a rule that are known at compile time.
//
// The host sets KERNEL0, STRIDE0, PADDING0 and DILATION0 and their like for all four axes, OFFSETS, LISTED if
// the offsets are not those of a box, and TRANSPOSED for the rule. Positions are 64 bits wide, so that no coords
// overflow.

#pragma once

#include "../sites/site.h"

#define ON_AXIS(name, axis) ((axis) == 0 ? name##0 : (axis) == 1 ? name##1 : (axis) == 2 ? name##2 : name##3)

// The offsets from one tap of an axis to the next.
#define OFFSETS_BELOW(axis) (((axis) < 1 ? KERNEL1 : 1) * ((axis) < 2 ? KERNEL2 : 1) * ((axis) < 3 ? KERNEL3 : 1))

// Offsets are visited in batches that span whole axes, so that unrolled code knows their taps on those axes.
#define IS_SMALL (OFFSETS <= 32)
#define BATCH \
    (IS_SMALL                 ? OFFSETS \
     : OFFSETS_BELOW(0) <= 32 ? OFFSETS_BELOW(0) \
     : OFFSETS_BELOW(1) <= 32 ? OFFSETS_BELOW(1) \
     : OFFSETS_BELOW(2) <= 32 ? OFFSETS_BELOW(2) \
                              : 1)
#define FOR_EACH_BATCH(first) NO_UNROLL for (int first = 0; first < OFFSETS; first += BATCH)

// An offset, as its tap on each axis.
typedef struct {
    int on[AXES];
} Taps;

DEVICE int tap_of(int offset, int axis) { return (int)((uint)offset / OFFSETS_BELOW(axis) % ON_AXIS(KERNEL, axis)); }

// The taps of offset `i` in the batch that starts at `first`.
DEVICE Taps taps_of(int first, int i) {
    Taps taps;
    UNROLL for (int axis = 0; axis < AXES; axis++)
        taps.on[axis] = tap_of(OFFSETS_BELOW(axis) < BATCH ? i : first, axis);
    return taps;
}

// The taps of a listed offset, which has 16 bits for each axis.
DEVICE Taps unpack_taps(u64 offset) {
    Taps taps;
    UNROLL for (int axis = 0; axis < AXES; axis++) taps.on[axis] = (short)(offset >> 16 * axis);
    return taps;
}

// Sets `read` to the site that `site` reads through an offset, and returns whether there is one.
DEVICE bool site_read(Site site, Taps taps, Site* read) {
    bool exists = true;
    read->at[0] = site.at[0];
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const i64 at = site.at[1 + axis], stride = ON_AXIS(STRIDE, axis);
        const i64 shift = (i64)taps.on[axis] * ON_AXIS(DILATION, axis) - ON_AXIS(PADDING, axis);
        const i64 position = TRANSPOSED ? (at - shift) / stride : at * stride + shift;
        read->at[1 + axis] = (int)position;
        exists &= (!TRANSPOSED || position * stride == at - shift) && position == (int)position;
    }
    return exists;
}
