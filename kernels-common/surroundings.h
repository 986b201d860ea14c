// The bricks that one target's window touches.
//
// BRICKS0 to BRICKS3 are the most that there can be on each axis. If they are few, a thread fetches them all
// into shared memory at once, and its offsets then cost no probes and little arithmetic. A large window that
// touches too many is sliced: its bricks are fetched anew for each tap of the first axis.

#define MAX_BRICKS 9
#define SLICED (!IS_SMALL && BRICKS0 * BRICKS1 * BRICKS2 * BRICKS3 > MAX_BRICKS)
#define BRICKS_ON(axis) ((axis) == 0 && SLICED ? 1 : ON_AXIS(BRICKS, axis))
#define BRICKS (BRICKS_ON(0) * BRICKS1 * BRICKS2 * BRICKS3)
#define PREFETCH (BRICKS <= MAX_BRICKS)
#define KEPT (PREFETCH ? BRICKS * THREADS : 1)

#define ALL_OFFSETS (~0u)

DEVICE bool starts_slice(int first) { return first % (SLICED ? OFFSETS_BELOW(0) : OFFSETS) == 0; }

// Arrays of KEPT items, as [brick][thread]. A thread reads only what it wrote.
#define NEARBY_PARAMETERS LOCAL u64* bitmaps, LOCAL uint* first_ranks
#define NEARBY bitmaps, first_ranks

#if PREFETCH

// On each axis, the lowest position that the window reaches is `phase` cells into `first_brick`. A transposed
// rule divides by the stride to get there, which leaves `remainder`.
typedef struct {
    int sample;
    i64 first_brick[AXES];
    uint phase[AXES], remainder[AXES];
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
DEVICE uint brick_stride(int axis) { return (axis < 1 ? BRICKS1 : 1) * (axis < 2 ? BRICKS2 : 1) * (axis < 3 ? BRICKS3 : 1); }

DEVICE uint bricks_across(uint number, int axis) { return number / brick_stride(axis) % BRICKS_ON(axis); }

// The offsets of a small window that lead into the bricks `across` from the first, on one axis.
DEVICE uint offsets_into(const Surroundings* around, uint across, int axis) {
    uint offsets = 0;
    UNROLL for (int tap = 0; tap < (IS_SMALL ? ON_AXIS(KERNEL, axis) : 0); tap++) {
        uint with_tap = 0;
        UNROLL for (int offset = 0; offset < BATCH; offset++) with_tap |= (uint)(tap_of(offset, axis) == tap) << offset;
        offsets |= cells_to(around, tap, axis) >> brick_shift(axis) == across ? with_tap : 0;
    }
    return offsets;
}

DEVICE void keep_brick(NEARBY_PARAMETERS, uint number, Brick brick) {
    bitmaps[number * THREADS + THREAD] = brick.bitmap;
    first_ranks[number * THREADS + THREAD] = brick.first_rank;
}

// Fetches the touched bricks that have numbers. Their first probes are in flight together, and few need more.
DEVICE void fetch_numbered(const Index* index, NEARBY_PARAMETERS, const Surroundings* around, uint offsets) {
    uint4 slots[BRICKS];
    uint keys[BRICKS], unsettled = 0;
    UNROLL for (int number = 0; number < BRICKS; number++) {
        bool wanted = (uint)around->sample < index->box[0];
        uint key = (uint)around->sample, leading_here = offsets;
        UNROLL for (int axis = 0; axis < AXES; axis++) {
            const uint across = bricks_across(number, axis);
            const uint last = cells_to(around, TRANSPOSED ? 0 : taps_on(axis) - 1, axis) >> brick_shift(axis);
            if (offsets != ALL_OFFSETS) leading_here &= offsets_into(around, across, axis);
            wanted &= (across <= last) & ((u64)(around->first_brick[axis] + across) < index->box[1 + axis]);
            key = key * index->box[1 + axis] + (uint)around->first_brick[axis] + across;
        }
        keys[number] = key + 1;
        slots[number].x = slots[number].y = slots[number].z = slots[number].w = 0;
        if (wanted && leading_here) slots[number] = load_slot(index, slot_at(index, keys[number], 0));
    }
    // A brick whose slot holds another leaves its key in place of its rank.
    UNROLL for (int number = 0; number < BRICKS; number++) {
        if (slots[number].x != 0 && slots[number].x != keys[number]) slots[number].y = keys[number], unsettled |= 1u << number;
        keep_brick(NEARBY, number, brick_in(slots[number]));
    }
    // One loop serves all of a thread's further probes, so that its neighbours wait for few turns.
    _Pragma("unroll 1") for (uint probe = 1; unsettled; probe++) {
        const uint number = lowest_bit(unsettled), key = first_ranks[number * THREADS + THREAD];
        const uint4 slot = load_slot(index, slot_at(index, key, probe));
        if (slot.x == 0 || slot.x == key) keep_brick(NEARBY, number, brick_in(slot)), unsettled &= unsettled - 1, probe = 0;
    }
}

DEVICE void fetch_strays(const Index* index, NEARBY_PARAMETERS, const Surroundings* around) {
    _Pragma("unroll 1") for (uint number = 0; number < BRICKS; number++) {
        Site brick;
        bool exists = true;
        brick.at[0] = around->sample;
        UNROLL for (int axis = 0; axis < AXES; axis++) {
            const i64 position = around->first_brick[axis] + bricks_across(number, axis);
            brick.at[1 + axis] = (int)position;
            exists &= position == (int)position;
        }
        if (exists && key_of(index, brick) == 0) keep_brick(NEARBY, number, find_brick(index, brick));
    }
}

// Fetches the bricks of the slice that starts at offset `first`. In a small window, `offsets` may say which will be read.
DEVICE Surroundings survey(const Index* index, NEARBY_PARAMETERS, Site target, int first, uint offsets) {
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
    fetch_numbered(index, NEARBY, &around, offsets);
    if (has_strays) fetch_strays(index, NEARBY, &around);
    return around;
}

// The brick that holds the site which the target reads through an offset, and that site's bit.
DEVICE Brick brick_read(const Index* index, NEARBY_PARAMETERS, const Surroundings* around, Taps taps, uint* bit) {
    // Each axis adds a term that depends only on its own tap: to the place in the arrays, and below it to the bit.
    uint place = THREAD << 6, bit_shift = 6;
    bool exists = true;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const uint cells = cells_to(around, taps.on[axis], axis), shift = brick_shift(axis);
        bit_shift -= shift;
        place += ((cells >> shift) * brick_stride(axis) * THREADS << 6) + ((cells & ((1u << shift) - 1)) << bit_shift);
        exists &= tap_distance(around, taps.on[axis], axis) % divisor(axis) == 0;
    }
    Brick brick;
    brick.bitmap = exists ? bitmaps[place >> 6] : 0;
    brick.first_rank = first_ranks[place >> 6];
    *bit = place % 64;
    return brick;
}

#else

typedef Site Surroundings;

DEVICE Surroundings survey(const Index* index, NEARBY_PARAMETERS, Site target, int first, uint offsets) { return target; }

DEVICE Brick brick_read(const Index* index, NEARBY_PARAMETERS, const Surroundings* target, Taps taps, uint* bit) {
    Site source;
    Brick brick = {0, 0};
    if (site_read(*target, taps, &source)) brick = find_brick(index, brick_of(source));
    *bit = bit_of(source);
    return brick;
}

#endif
