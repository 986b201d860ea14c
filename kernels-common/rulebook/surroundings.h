// The bricks that one target's window touches.
//
// BRICKS0 to BRICKS3 are the most that there can be on each axis. If they are few, a thread fetches them all
// into shared memory at once, and its offsets then cost no probes and little arithmetic. A large window that
// touches too many is sliced: its bricks are fetched anew for each tap of the first axis.

#pragma once

#include "../sites/index.h"
#include "window.h"

#define MAX_BRICKS 9
#define SLICED (!IS_SMALL && BRICKS0 * BRICKS1 * BRICKS2 * BRICKS3 > MAX_BRICKS)
#define BRICKS_ON(axis) ((axis) == 0 && SLICED ? 1 : ON_AXIS(BRICKS, axis))
#define BRICKS (BRICKS_ON(0) * BRICKS1 * BRICKS2 * BRICKS3)
#define PREFETCH (BRICKS <= MAX_BRICKS)

// The words of a work-group's `kept` array: [brick][the bitmap's halves, then the first rank][thread]. A thread
// reads only what it wrote.
#define KEPT (PREFETCH ? BRICKS * 3 * THREADS : 1)

DEVICE bool starts_slice(int first) { return first % (SLICED ? OFFSETS_BELOW(0) : OFFSETS) == 0; }

#if PREFETCH

// On each axis, the lowest position that the window reaches is `phase` cells into `first_brick`. A transposed
// rule divides by the stride to get there, which leaves `remainder`.
typedef struct {
    int sample;
    i64 first_brick[AXES];
    uint phase[AXES], remainder[AXES];
    u64 patch;
} Surroundings;

// The taps of an axis that one slice holds.
DEVICE int taps_on(int axis) { return axis == 0 && SLICED ? 1 : ON_AXIS(KERNEL, axis); }

// How far a tap lies beyond the slice's lowest, before any division.
DEVICE uint tap_distance(const Surroundings* around, int tap, int axis) {
    const uint steps = taps_on(axis) == 1 ? 0 : TRANSPOSED ? taps_on(axis) - 1 - tap : tap;
    return around->remainder[axis] + steps * ON_AXIS(DILATION, axis);
}

DEVICE uint divisor(int axis) { return TRANSPOSED ? ON_AXIS(STRIDE, axis) : 1; }

// The cells from the start of the first brick to the one that a tap reads.
DEVICE uint cells_to(const Surroundings* around, int tap, int axis) {
    return around->phase[axis] + tap_distance(around, tap, axis) / divisor(axis);
}

// How many of the BRICKS lie between two that are neighbours on an axis.
DEVICE uint brick_stride(int axis) {
    return (axis < 1 ? BRICKS1 : 1) * (axis < 2 ? BRICKS2 : 1) * (axis < 3 ? BRICKS3 : 1);
}

DEVICE uint bricks_across(uint number, int axis) { return number / brick_stride(axis) % BRICKS_ON(axis); }

// The bricks that have numbers and that the slice touches, as a bit for each.
DEVICE uint touched_bricks(const Index* index, const Surroundings* around) {
    uint bricks = (uint)around->sample - (uint)index->origin[0] < index->box[0] ? ~0u : 0;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const uint last = cells_to(around, TRANSPOSED ? 0 : taps_on(axis) - 1, axis) >> brick_shift(axis);
        UNROLL for (uint across = 0; across < BRICKS_ON(axis); across++) {
            uint others = 0;
            UNROLL for (int number = 0; number < BRICKS; number++)
                others |= (uint)(bricks_across(number, axis) != across) << number;
            if ((across > last) |
                ((u64)(around->first_brick[axis] + across - index->origin[1 + axis]) >= index->box[1 + axis]))
                bricks &= others;
        }
    }
    return bricks;
}

// The offsets of a small window that lead past so many bricks on one axis.
DEVICE uint offsets_past(const Surroundings* around, uint bricks, int axis) {
    uint offsets = 0;
    UNROLL for (int tap = 0; tap < (IS_SMALL ? ON_AXIS(KERNEL, axis) : 0); tap++) {
        uint with_tap = 0;
        UNROLL for (int offset = 0; offset < BATCH; offset++) with_tap |= (uint)(tap_of(offset, axis) == tap) << offset;
        offsets |= cells_to(around, tap, axis) >= bricks << brick_shift(axis) ? with_tap : 0;
    }
    return bricks == 0 ? ~0u : bricks == BRICKS_ON(axis) ? 0 : offsets;
}

// Whether any of some offsets of a small window leads into a brick.
DEVICE bool is_read(const Surroundings* around, uint offsets, uint number) {
    UNROLL for (int axis = 0; axis < AXES; axis++)
        offsets &= offsets_past(around, bricks_across(number, axis), axis) &
                   ~offsets_past(around, bricks_across(number, axis) + 1, axis);
    return offsets != 0;
}

// What `key_of` gives for one of the bricks, if it has a number.
DEVICE uint nearby_key(const Index* index, const Surroundings* around, uint number) {
    uint first = (uint)around->sample - (uint)index->origin[0], beyond = 0;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        first = first * index->box[1 + axis] + (uint)around->first_brick[axis] - (uint)index->origin[1 + axis];
        beyond = beyond * index->box[1 + axis] + bricks_across(number, axis);
    }
    return first + 1 + beyond;
}

DEVICE void keep_brick(LOCAL uint* kept, uint number, Brick brick) {
    LOCAL uint* words = kept + number * 3 * THREADS + THREAD;
    words[0] = (uint)brick.bitmap, words[THREADS] = (uint)(brick.bitmap >> 32), words[2 * THREADS] = brick.first_rank;
}

DEVICE Brick kept_brick(LOCAL const uint* words) {
    Brick brick;
    brick.bitmap = (u64)words[THREADS] << 32 | words[0];
    brick.first_rank = words[2 * THREADS];
    return brick;
}

// Fetches the bricks that have numbers. Their first probes are in flight together, and few need more.
DEVICE void fetch_numbered(const Index* index, LOCAL uint* kept, const Surroundings* around, bool is_known,
                           uint offsets) {
    const uint touched = touched_bricks(index, around);
    uint4 slots[BRICKS];
    uint collided = 0;
    UNROLL for (int number = 0; number < BRICKS; number++) {
        const bool wanted = is_known ? is_read(around, offsets, number) : touched >> number & 1;
        const uint slot = slot_at(index, nearby_key(index, around, number), 0);
        slots[number] = load_slot(index, wanted ? slot : index->capacity);
    }
    UNROLL for (int number = 0; number < BRICKS; number++)
        if (slots[number].x != 0 && slots[number].x != nearby_key(index, around, number)) collided |= 1u << number;
    // One loop serves all of a thread's further probes, so that its neighbours wait for few turns.
    NO_UNROLL for (uint left = collided, probe = 1; left; probe++) {
        const uint number = lowest_bit(left), key = nearby_key(index, around, number);
        const uint4 slot = load_slot(index, slot_at(index, key, probe));
        if (slot.x == 0 || slot.x == key) keep_brick(kept, number, brick_in(slot)), left &= left - 1, probe = 0;
    }
    // Were these kept before that loop, a compiler could save registers by waiting for each probe before the next.
    UNROLL for (int number = 0; number < BRICKS; number++)
        if (!(collided >> number & 1)) keep_brick(kept, number, brick_in(slots[number]));
}

DEVICE void fetch_strays(const Index* index, LOCAL uint* kept, const Surroundings* around) {
    NO_UNROLL for (uint number = 0; number < BRICKS; number++) {
        Site brick;
        bool exists = true;
        brick.at[0] = around->sample;
        UNROLL for (int axis = 0; axis < AXES; axis++) {
            const i64 position = around->first_brick[axis] + bricks_across(number, axis);
            brick.at[1 + axis] = (int)position;
            exists &= position == (int)position;
        }
        if (exists && key_of(index, brick) == 0) keep_brick(kept, number, find_brick(index, brick));
    }
}

// Whether the slice is no wider than a brick on any axis, so that one bitmap can cover it.
DEVICE bool fits_patch(void) {
    bool fits = true;
    UNROLL for (int axis = 0; axis < AXES; axis++)
        fits &= ((u64)(taps_on(axis) - 1) * ON_AXIS(DILATION, axis) + divisor(axis) - 1) / divisor(axis) >>
                    brick_shift(axis) ==
                0;
    return fits;
}

// The bitmap of a brick's worth of cells, from the lowest that the slice reaches. Along each axis in turn, every
// brick's cells move down by the phase, and those of its neighbour fill the gap.
DEVICE u64 patch_of(LOCAL uint* kept, const Surroundings* around) {
    u64 patches[BRICKS];
    UNROLL for (int number = 0; number < BRICKS; number++)
        patches[number] = kept_brick(kept + number * 3 * THREADS + THREAD).bitmap;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const uint line = bit_stride(axis) << brick_shift(axis), down = around->phase[axis] * bit_stride(axis);
        const u64 whole = ~(u64)0 >> (64 - line), own = (whole >> down) * (~(u64)0 / whole);
        UNROLL for (uint number = 0; number < brick_stride(axis); number++) {
            const u64 next = BRICKS_ON(axis) > 1 ? patches[(number + brick_stride(axis)) % BRICKS] : 0;
            patches[number] = (patches[number] >> down & own) | (next << 1 << (line - 1 - down) & ~own);
        }
    }
    return patches[0];
}

// Fetches the bricks of the slice that starts at offset `first`. If it `is_known` which offsets of a small window
// have a source, only their bricks are fetched.
DEVICE Surroundings survey(const Index* index, LOCAL uint* kept, Site target, int first, bool is_known, uint offsets) {
    const bool has_strays = index->words[HAS_STRAYS] != 0;
    Surroundings around;
    around.sample = target.at[0];
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const i64 at = target.at[1 + axis], stride = ON_AXIS(STRIDE, axis), dilation = ON_AXIS(DILATION, axis);
        const i64 padding = ON_AXIS(PADDING, axis) - (axis == 0 && SLICED ? tap_of(first, 0) * dilation : 0);
        const i64 scaled = at + padding - (taps_on(axis) - 1) * dilation;
        const i64 lowest = TRANSPOSED ? (scaled < 0 ? scaled - stride + 1 : scaled) / stride : at * stride - padding;
        around.first_brick[axis] = lowest >> brick_shift(axis);
        around.phase[axis] = (uint)lowest & ((1u << brick_shift(axis)) - 1);
        around.remainder[axis] = TRANSPOSED ? (uint)(scaled - lowest * stride) : 0;
    }
    fetch_numbered(index, kept, &around, is_known, offsets);
    if (has_strays) fetch_strays(index, kept, &around);
    around.patch = fits_patch() ? patch_of(kept, &around) : 0;
    return around;
}

DEVICE bool lands_on_cell(const Surroundings* around, Taps taps) {
    bool lands = true;
    UNROLL for (int axis = 0; axis < AXES; axis++)
        lands &= tap_distance(around, taps.on[axis], axis) % divisor(axis) == 0;
    return lands;
}

// The brick that holds the site which the target reads through an offset, and that site's bit.
DEVICE Brick brick_read(const Index* index, LOCAL uint* kept, const Surroundings* around, Taps taps, uint* bit) {
    // Each axis adds terms that depend only on its own tap, so offsets share them.
    uint bytes = 4 * THREAD;
    *bit = 0;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const uint cells = cells_to(around, taps.on[axis], axis), shift = brick_shift(axis);
        bytes += (cells >> shift) * (brick_stride(axis) * 12 * THREADS);
        *bit += (cells & ((1u << shift) - 1)) * bit_stride(axis);
    }
    Brick brick = kept_brick((LOCAL const uint*)((LOCAL const char*)kept + bytes));
    if (!lands_on_cell(around, taps)) brick.bitmap = 0;
    return brick;
}

// Whether the target has a source through an offset.
DEVICE bool has_source(const Index* index, LOCAL uint* kept, const Surroundings* around, Taps taps) {
    uint bit = 0;
    if (!fits_patch()) {
        const Brick brick = brick_read(index, kept, around, taps, &bit);
        return is_active(brick, bit);
    }
    UNROLL for (int axis = 0; axis < AXES; axis++)
        bit += tap_distance(around, taps.on[axis], axis) / divisor(axis) * bit_stride(axis);
    return lands_on_cell(around, taps) & (bool)((uint)(around->patch >> bit) & 1);
}

#else

typedef Site Surroundings;

DEVICE Surroundings survey(const Index* index, LOCAL uint* kept, Site target, int first, bool is_known, uint offsets) {
    return target;
}

DEVICE Brick brick_read(const Index* index, LOCAL uint* kept, const Surroundings* target, Taps taps, uint* bit) {
    Site source;
    Brick brick = {0, 0};
    if (site_read(*target, taps, &source)) brick = find_brick(index, brick_of(source));
    *bit = bit_of(source);
    return brick;
}

DEVICE bool has_source(const Index* index, LOCAL uint* kept, const Surroundings* target, Taps taps) {
    uint bit;
    const Brick brick = brick_read(index, kept, target, taps, &bit);
    return is_active(brick, bit);
}

#endif
