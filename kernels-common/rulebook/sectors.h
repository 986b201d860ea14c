// What rows are sorted by: the sectors of their window that hold a source.
//
// The sectors of a small window are its offsets. A large one has three on each of its last three axes: before the
// middle, at it, and after it.

#pragma once

#include "window.h"

#define SECTOR_AXES (IS_SMALL || AXES < 3 ? AXES : 3)
#define SECTORS (IS_SMALL ? OFFSETS : AXES == 1 ? 3 : AXES == 2 ? 9 : 27)

DEVICE int side_of(int tap, int axis) {
    const int from_middle = 2 * tap - (ON_AXIS(KERNEL, axis) - 1);
    return 1 + (from_middle > 0) - (from_middle < 0);
}

DEVICE int sector_of(int first, int i) {
    const Taps taps = taps_of(first, i);
    int sector = 0;
    UNROLL for (int axis = AXES - SECTOR_AXES; axis < AXES; axis++) sector = 3 * sector + side_of(taps.on[axis], axis);
    return IS_SMALL ? i : sector;
}

// The sectors that lie on one side of the middle of an axis.
DEVICE uint face(int axis, int side) {
    const int sectors_below = axis == AXES - 1 ? 1 : axis == AXES - 2 ? 3 : 9;
    uint sectors = 0;
    UNROLL for (int sector = 0; sector < SECTORS; sector++)
        sectors |= (uint)((IS_SMALL ? side_of(tap_of(sector, axis), axis) : sector / sectors_below % 3) == side)
                   << sector;
    return sectors;
}

// A key that brings rows with similar sectors together, and the emptiest last.
//
// It is a rank in a Gray code, whose top bits say which faces of the window hold any source. An empty face rules
// out a third of the offsets at once, so that even a tile of rare rows skips many. The sectors follow.
DEVICE uint key_for(uint sectors) {
    uint faces = 0;
    UNROLL for (int axis = AXES - SECTOR_AXES; axis < AXES; axis++)
        faces = faces << 2 | (uint)((sectors & face(axis, 0)) != 0) << 1 | (uint)((sectors & face(axis, 2)) != 0);
    uint key = (uint)(((u64)faces << 32 | sectors << (32 - SECTORS)) >> 2 * SECTOR_AXES);
    UNROLL for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
    return ~key;
}
