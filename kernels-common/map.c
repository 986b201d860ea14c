// Looks up each target's sources, with one thread for each target.
//
// CENTRE is the offset through which a row reads itself, or OFFSETS if there is none. BRICKS0 to BRICKS3
// are the most bricks that a window can touch on each axis. If those are few, a thread fetches them all
// into shared memory first, and its offsets cost no more probes.

#define BRICKS (BRICKS0 * BRICKS1 * BRICKS2 * BRICKS3)
#define PREFETCH (BRICKS <= 8)
#define KEPT (PREFETCH ? BRICKS * THREADS : 1)

// [brick][thread]. A thread reads only what it wrote.
#define NEARBY_PARAMETERS LOCAL u64* bitmaps, LOCAL uint* first_ranks
#define NEARBY bitmaps, first_ranks

// The brick of the lowest or the highest position that `at` reads.
DEVICE i64 end_brick(int at, int axis, bool highest) {
    return position_read(at, highest != TRANSPOSED ? ON_AXIS(KERNEL, axis) - 1 : 0, axis) >> brick_shift(axis);
}

DEVICE void fetch_bricks(INDEX_PARAMETERS, NEARBY_PARAMETERS, Site target) {
#if PREFETCH
    for (uint number = 0; number < BRICKS; number++) {
        Site key = target;
        bool wanted = true;
        uint rest = number;
        UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
            const i64 brick = end_brick(target.at[1 + axis], axis, false) + rest % ON_AXIS(BRICKS, axis);
            rest /= ON_AXIS(BRICKS, axis);
            key.at[1 + axis] = (int)brick;
            wanted = wanted && brick <= end_brick(target.at[1 + axis], axis, true) && brick == (int)brick;
        }
        Brick brick = {0, 0};
        if (wanted) brick = find_brick(INDEX, key);
        bitmaps[number * THREADS + THREAD] = brick.bitmap;
        first_ranks[number * THREADS + THREAD] = brick.first_rank;
    }
#endif
}

// The brick that holds the site which `target` reads through an offset, and that site's bit.
DEVICE Brick brick_read(INDEX_PARAMETERS, NEARBY_PARAMETERS, Site target, int offset, uint* bit) {
    Site source;
    Brick brick = {0, 0};
    const bool exists = site_read(target, offset, &source);
    *bit = bit_of(source);
#if PREFETCH
    uint number = 0;
    UNROLL for (int axis = 0; axis < AXES; axis++) {
        const uint step = (uint)brick_of(source).at[1 + axis] - (uint)end_brick(target.at[1 + axis], axis, false);
        number = number * ON_AXIS(BRICKS, axis) + step;
    }
    if (exists) brick.bitmap = bitmaps[number * THREADS + THREAD], brick.first_rank = first_ranks[number * THREADS + THREAD];
#else
    if (exists) brick = find_brick(INDEX, brick_of(source));
#endif
    return brick;
}

// Writes the tiles that convolution.h describes, for the first `pitch` slots. A slot's target is
// order[slot], or else the slot's own number. `masks` may be null.
KERNEL(THREADS) write_sources(INDEX_PARAMETERS, GLOBAL const int* RESTRICT target_coords, uint rows,
                              GLOBAL const int* RESTRICT order, uint pitch, GLOBAL int* RESTRICT sources,
                              GLOBAL uint* RESTRICT masks) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    SHARED uint used[THREADS / 32];
    const uint slot = GROUP * THREADS + THREAD;
    const bool live = slot < rows;
    const uint row = !live ? 0 : order ? (uint)order[slot] : slot;
    const Site target = load_site(target_coords, row);
    fetch_bricks(INDEX, NEARBY, target);

    for (int word = 0; word < DIVIDE_UP(OFFSETS, 32); word++) {
        int found[32];
        uint mask = 0;
        UNROLL for (int i = 0; i < 32; i++) {
            const int offset = word * 32 + i;
            if (offset >= OFFSETS) continue;
            uint bit;
            const Brick brick = brick_read(INDEX, NEARBY, target, offset, &bit);
            found[i] = !live ? -1 : offset == CENTRE ? (int)row : row_in(index, capacity, brick, bit);
        }
        UNROLL for (int i = 0; i < 32; i++) {
            if (word * 32 + i >= OFFSETS) continue;
            if (slot < pitch) sources[(u64)(word * 32 + i) * pitch + slot] = found[i];
            mask |= (uint)(found[i] >= 0) << i;
        }
        if (THREAD < THREADS / 32) used[THREAD] = 0;
        BARRIER();
        atomic_or(&used[THREAD / 32], mask);
        BARRIER();
        if (masks && THREAD < THREADS / 32) masks[(u64)word * (pitch / 32) + GROUP * (THREADS / 32) + THREAD] = used[THREAD];
    }
}

#if OFFSETS <= 32
DEVICE int axes_off_centre(int offset) {
    int axes = 0;
    UNROLL for (int axis = 0; axis < AXES; axis++) axes += 2 * tap_of(offset, axis) != ON_AXIS(KERNEL, axis) - 1;
    return axes;
}

// Writes keys whose order brings rows with similar sets of sources together, and the emptiest last.
//
// A key is the rank of the row's mask in a Gray code. The corners, which are the rarest neighbours, take
// the top bits. The bits left over are noise, which spreads equal masks over several buckets.
KERNEL(THREADS) write_keys(INDEX_PARAMETERS, GLOBAL const int* RESTRICT target_coords, uint rows, GLOBAL uint* RESTRICT keys) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    const uint row = GROUP * THREADS + THREAD;
    if (row >= rows) return;
    const Site target = load_site(target_coords, row);
    fetch_bricks(INDEX, NEARBY, target);

    uint mask = 0, key = 0;
    FOR_EACH_OFFSET(offset) {
        uint bit;
        const Brick brick = brick_read(INDEX, NEARBY, target, offset, &bit);
        mask |= (uint)(brick.bitmap >> bit & 1) << offset;
    }
    UNROLL for (int axes = AXES; axes >= 0; axes--)
        FOR_EACH_OFFSET(offset) if (axes_off_centre(offset) == axes) key = key << 1 | (mask >> offset & 1);
    UNROLL for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
    keys[row] = ~(uint)(((u64)key << 32 | scramble(row)) >> OFFSETS);
}
#endif
