// Looks up each target's sources and writes the tiles that convolution.h describes, with one thread for each slot.
//
// CENTRE is the offset through which a row reads itself, or OFFSETS if there is none.

#include "surroundings.h"
#include "sectors.h"
#include "masks.h"

#define MAP_PARAMETERS(qualifier) \
    INDEX_PARAMETERS(qualifier), GLOBAL const int* RESTRICT target_coords, EXTENTS_PARAMETERS(const)

// `sorted` holds each slot's row and that row's sectors. If it is null, slots are rows. `masks` may be null.
#define TILE_PARAMETERS \
    GLOBAL const uint2* RESTRICT sorted, uint pitch, GLOBAL int* RESTRICT sources, GLOBAL int* RESTRICT order, \
        GLOBAL uint* RESTRICT masks

// Writes every entry of the first `pitch` slots.
KERNEL(THREADS) write_tiles(MAP_PARAMETERS(const), TILE_PARAMETERS) {
    SHARED uint kept[KEPT];
    SHARED uint used[THREADS / MASKED];
    INDEX(index);
    const uint slot = GROUP * THREADS + THREAD;
    const bool is_live = slot < LIVE_ROWS;
    const uint row = !is_live ? 0 : sorted ? OPTIONAL(sorted)[slot].x : slot, dead = is_live ? 0 : ~0u;
    const Site target = load_site(target_coords, row);
    if (order) order[slot] = (int)(row | dead);

    Surroundings around = survey(&index, kept, target, 0, false, 0);
    u64 unstored = 0;
    FOR_EACH_BATCH(first) {
        if (first > 0 && starts_slice(first)) around = survey(&index, kept, target, first, false, 0);
        uint entries[BATCH], found = 0;
        UNROLL for (int i = 0; i < BATCH; i++) {
            uint bit;
            const Brick brick = brick_read(&index, kept, &around, taps_of(first, i), &bit);
            const bool reads_itself = first + i == CENTRE, active = is_active(brick, bit);
            entries[i] = reads_itself ? ~row : entry_of(&index, brick, bit, active);
            found |= (uint)(reads_itself | active) << i;
        }
        GLOBAL int* to = sources + (u64)first * pitch + slot;
        if (slot < pitch)
            UNROLL for (int i = 0; i < BATCH; i++, to += pitch) *to = (int)(~entries[i] | dead);

        unstored |= (u64)(found & ~dead) << first % 32;
        if (masks && first % 32 + BATCH >= 32)
            store_masks(masks, pitch, first / 32, (uint)unstored, used), unstored >>= 32;
    }
    if (masks && OFFSETS % 32) store_masks(masks, pitch, OFFSETS / 32, (uint)unstored, used);
}

#if IS_SMALL
// The sectors of a small window are its offsets, so a sorted row knows which it uses. It fetches only their
// bricks, and an offset that no slot of the work-group uses is not written.
KERNEL(THREADS) write_known_tiles(MAP_PARAMETERS(const), TILE_PARAMETERS) {
    SHARED uint kept[KEPT];
    SHARED uint used[THREADS / MASKED];
    INDEX(index);
    const uint slot = GROUP * THREADS + THREAD, centre = CENTRE < OFFSETS ? 1u << CENTRE % 32 : 0;
    const uint dead = slot < LIVE_ROWS ? 0 : ~0u;
    const uint2 item = sorted[slot & ~dead];
    const uint row = item.x & ~dead, offsets = item.y & ~dead;
    const Site target = load_site(target_coords, row);
    order[slot] = (int)(row | dead);
    store_masks(masks, pitch, 0, offsets, used);
    uint written = 0;
    UNROLL for (int i = 0; i < THREADS / MASKED; i++) written |= used[i];

    const Surroundings around = survey(&index, kept, target, 0, true, offsets & ~centre);
    uint entries[OFFSETS];
    UNROLL for (int offset = 0; offset < OFFSETS; offset++) {
        uint bit;
        const Brick brick = brick_read(&index, kept, &around, taps_of(0, offset), &bit);
        entries[offset] = offset == CENTRE ? ~row : entry_of(&index, brick, bit, offsets >> offset & 1);
    }
    GLOBAL int* to = sources + slot;
    UNROLL for (int offset = 0; offset < OFFSETS; offset++, to += pitch)
        if (written >> offset & 1) *to = (int)(~entries[offset] | dead);
}
#endif

// Writes each row's sectors, and the key to sort it by.
//
// A key starts with the row's number shifted by `run_bits`, which leaves at most 4 bits. So the rows of a huge batch
// are sorted in runs, and each run's features stay in the cache.
//
// Keys need only the index's bitmaps. So a submanifold map, which has each row's own brick at hand, `records` the rows
// of an index that is still being built.
KERNEL(THREADS) write_keys(MAP_PARAMETERS(), uint records, uint run_bits, GLOBAL uint* RESTRICT keys,
                           GLOBAL uint* RESTRICT sectors_of) {
    SHARED uint kept[KEPT];
    INDEX(index);
    const uint row = GROUP * THREADS + THREAD;
    if (row >= LIVE_ROWS) return;
    const Site target = load_site(target_coords, row);

    Surroundings around = survey(&index, kept, target, 0, false, 0);
    uint sectors = 0;
    FOR_EACH_BATCH(first) {
        if (first > 0 && starts_slice(first)) around = survey(&index, kept, target, first, false, 0);
        UNROLL for (int i = 0; i < BATCH; i++)
            sectors |= (uint)(first + i == CENTRE || has_source(&index, kept, &around, taps_of(first, i)))
                       << sector_of(first, i);
        if (records && first == CENTRE / BATCH * BATCH) {
            uint bit;
            const Brick own = brick_read(&index, kept, &around, taps_of(first, CENTRE % BATCH), &bit);
            record_row(words, own, bit, row);
        }
    }
    sectors_of[row] = sectors;
    keys[row] = (uint)(((u64)(row >> run_bits) << 32 | key_for(sectors)) >> (32 - clz((most_rows - 1) >> run_bits)));
}
