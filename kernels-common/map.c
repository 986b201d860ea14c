// Looks up each target's sources, with one thread for each target and word of its mask.
//
// CENTRE is the offset through which a row reads itself, or OFFSETS if there is none.

// The offsets that are looked up together. A large window takes few, since their taps are not constants.
#define BATCH (OFFSETS <= 32 ? OFFSETS : 8)

// Writes the tiles that convolution.h describes, for the first `pitch` slots. `masks` may be null.
//
// With no `order`, slots are rows and every entry is written. With one, an offset that no slot of a
// work-group uses is left out, which spares most of the work.
KERNEL(THREADS) write_sources(INDEX_PARAMETERS(const), GLOBAL const int* RESTRICT target_coords,
                              EXTENTS_PARAMETERS(const), GLOBAL const int* RESTRICT order, uint pitch,
                              GLOBAL int* RESTRICT sources, GLOBAL uint* RESTRICT masks) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    SHARED uint used[THREADS / 32];
    INDEX(index);
    const uint tile = GROUP / DIVIDE_UP(OFFSETS, 32), word = GROUP % DIVIDE_UP(OFFSETS, 32);
    const uint slot = tile * THREADS + THREAD, rows = LIVE_ROWS;
    const uint row = slot >= rows ? 0 : order ? (uint)order[slot] : slot;
    const Surroundings around = survey(&index, NEARBY, load_site(target_coords, row));

    _Pragma("unroll 1") for (int first = word * 32; first < min((int)word * 32 + 32, OFFSETS); first += BATCH) {
        uint entries[BATCH], mask = 0;
        UNROLL for (int i = 0; i < BATCH; i++) {
            uint bit;
            entries[i] = 0;
            if (first + i >= OFFSETS) continue;
            const Brick brick = brick_read(&index, NEARBY, &around, first + i, &bit);
            const bool reads_itself = first + i == CENTRE, active = is_active(brick, bit);
            if (reads_itself) entries[i] = ~row;
            else if (active) entries[i] = entry_of(&index, brick, bit);
            mask |= (uint)(reads_itself | active) << i;
        }

        BARRIER();
        if (first % 32 == 0) {
            if (THREAD < THREADS / 32) used[THREAD] = 0;
            BARRIER();
        }
        if (slot < rows) atomic_or(&used[THREAD / 32], mask << first % 32);
        BARRIER();
        uint written = order ? 0 : ~0u;
        UNROLL for (int i = 0; i < THREADS / 32; i++) written |= used[i];
        if (masks && THREAD < THREADS / 32) masks[(u64)word * (pitch / 32) + tile * (THREADS / 32) + THREAD] = used[THREAD];

        const uint dead = slot < rows ? 0 : ~0u;
        GLOBAL int* to = sources + (u64)first * pitch + slot;
        if (slot >= pitch) written = 0;
        UNROLL for (int i = 0; i < BATCH; i++, to += pitch)
            if (first + i < OFFSETS && written >> (first % 32 + i) & 1) *to = (int)(~entries[i] | dead);
    }
}

// A key has a bit for each sector of the window. In a small window those are its offsets. A large one has three
// on each of its last three axes: before the middle, at it, and after it.
#define SECTOR_AXES (OFFSETS <= 32 || AXES < 3 ? AXES : 3)
#define SECTORS (OFFSETS <= 32 ? OFFSETS : AXES == 1 ? 3 : AXES == 2 ? 9 : 27)

DEVICE int side_of(int offset, int axis) {
    const int from_middle = 2 * tap_of(offset, axis) - (ON_AXIS(KERNEL, axis) - 1);
    return 1 + (from_middle > 0) - (from_middle < 0);
}

DEVICE int sector_of(int offset) {
    int sector = 0;
    UNROLL for (int axis = AXES - SECTOR_AXES; axis < AXES; axis++) sector = 3 * sector + side_of(offset, axis);
    return OFFSETS <= 32 ? offset : sector;
}

DEVICE int axes_off_centre(int sector) {
    int axes = 0;
    UNROLL for (int axis = 0, rest = sector; axis < SECTOR_AXES; axis++, rest /= 3) axes += (OFFSETS <= 32 ? side_of(sector, axis) : rest % 3) != 1;
    return axes;
}

// Writes keys whose order brings rows with similar sets of sources together, and the emptiest last.
//
// A key is the rank of the row's sectors in a Gray code. The corners, which are the rarest neighbours, take
// the top bits. The bits left over are noise, which spreads equal masks over several buckets.
//
// Above all that comes the row's number shifted by `run_bits`, which leaves at most 4 bits. So the rows of a huge
// batch are sorted in runs, and each run's features stay in the cache.
KERNEL(THREADS) write_keys(INDEX_PARAMETERS(const), GLOBAL const int* RESTRICT target_coords, EXTENTS_PARAMETERS(const),
                           uint run_bits, GLOBAL uint* RESTRICT keys) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    INDEX(index);
    const uint row = GROUP * THREADS + THREAD;
    if (row >= LIVE_ROWS) return;
    const Surroundings around = survey(&index, NEARBY, load_site(target_coords, row));

    uint sectors = 0, key = 0;
    FOR_EACH_OFFSET(offset) {
        uint bit;
        const Brick brick = brick_read(&index, NEARBY, &around, offset, &bit);
        sectors |= (uint)is_active(brick, bit) << sector_of(offset);
    }
    UNROLL for (int axes = SECTOR_AXES; axes >= 0; axes--)
        UNROLL for (int sector = 0; sector < SECTORS; sector++)
            if (axes_off_centre(sector) == axes) key = key << 1 | (sectors >> sector & 1);
    UNROLL for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
    key = ~(uint)(((u64)key << 32 | scramble(row)) >> SECTORS);
    keys[row] = (uint)(((u64)(row >> run_bits) << 32 | key) >> (32 - clz((most_rows - 1) >> run_bits)));
}
