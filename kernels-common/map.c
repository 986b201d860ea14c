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
KERNEL(THREADS) write_keys(INDEX_PARAMETERS(const), GLOBAL const int* RESTRICT target_coords, EXTENTS_PARAMETERS(const),
                           GLOBAL uint* RESTRICT keys) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    INDEX(index);
    const uint row = GROUP * THREADS + THREAD;
    if (row >= LIVE_ROWS) return;
    const Surroundings around = survey(&index, NEARBY, load_site(target_coords, row));

    uint key = 0;
    UNROLL for (int axes = AXES; axes >= 0; axes--)
        FOR_EACH_OFFSET(offset) {
            if (axes_off_centre(offset) != axes) continue;
            uint bit;
            const Brick brick = brick_read(&index, NEARBY, &around, offset, &bit);
            key = key << 1 | is_active(brick, bit);
        }
    UNROLL for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
    keys[row] = ~(uint)(((u64)key << 32 | scramble(row)) >> OFFSETS);
}
#endif
