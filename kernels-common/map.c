// Looks up each target's sources, with one thread for each target.
//
// CENTRE is the offset through which a row reads itself, or OFFSETS if there is none.

// Writes the tiles that convolution.h describes, for the first `pitch` slots. A slot's target is
// order[slot], or else the slot's own number. `masks` may be null.
KERNEL(THREADS) write_sources(INDEX_PARAMETERS(const), GLOBAL const int* RESTRICT target_coords, uint rows,
                              GLOBAL const int* RESTRICT order, uint pitch, GLOBAL int* RESTRICT sources,
                              GLOBAL uint* RESTRICT masks) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    SHARED uint used[THREADS / 32];
    INDEX(index);
    const uint slot = GROUP * THREADS + THREAD;
    const bool live = slot < rows;
    const uint row = !live ? 0 : order ? (uint)order[slot] : slot;
    const Surroundings around = survey(&index, NEARBY, load_site(target_coords, row));

    for (int word = 0; word < DIVIDE_UP(OFFSETS, 32); word++) {
        int found[32];
        uint mask = 0;
        UNROLL for (int i = 0; i < 32; i++) {
            const int offset = word * 32 + i;
            if (offset >= OFFSETS) continue;
            uint bit;
            const Brick brick = brick_read(&index, NEARBY, &around, offset, &bit);
            found[i] = (offset == CENTRE ? (int)row : row_in(&index, brick, bit)) | -(int)!live;
        }
        if (slot < pitch) {
            GLOBAL int* to = sources + (u64)word * 32 * pitch + slot;
            UNROLL for (int i = 0; i < 32; i++, to += pitch)
                if (word * 32 + i < OFFSETS) *to = found[i], mask |= (uint)~found[i] >> 31 << i;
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
KERNEL(THREADS) write_keys(INDEX_PARAMETERS(const), GLOBAL const int* RESTRICT target_coords, uint rows, GLOBAL uint* RESTRICT keys) {
    SHARED u64 bitmaps[KEPT];
    SHARED uint first_ranks[KEPT];
    INDEX(index);
    const uint row = GROUP * THREADS + THREAD;
    if (row >= rows) return;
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
