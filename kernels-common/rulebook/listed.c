// The tiles of a window whose offsets are listed. Slots are rows, and each offset is looked up by itself.

#include "../sites/index.h"
#include "masks.h"
#include "window.h"

// A tape cannot upload, so a list reaches the device as arguments, LISTED_AT_ONCE offsets at a time.
KERNEL(THREADS) write_offsets(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, uint first, GLOBAL u64* list) {
    const u64 offsets[LISTED_AT_ONCE] = {a, b, c, d, e, f, g, h};
    if (THREAD == 0)
        UNROLL for (int i = 0; i < LISTED_AT_ONCE; i++) list[first + i] = offsets[i];
}

// `centre` is OFFSETS if there is none, and `masks` may be null.
KERNEL(THREADS) write_listed_tiles(INDEX_PARAMETERS(const), GLOBAL const int* RESTRICT target_coords,
                                   EXTENTS_PARAMETERS(const), GLOBAL const u64* RESTRICT list, uint centre, uint pitch,
                                   GLOBAL int* RESTRICT sources, GLOBAL uint* RESTRICT masks) {
    SHARED uint used[THREADS / MASKED];
    INDEX(index);
    const uint slot = GROUP * THREADS + THREAD;
    const bool is_live = slot < LIVE_ROWS;
    const Site target = load_site(target_coords, is_live ? slot : 0);
    uint found = 0;
    NO_UNROLL for (uint offset = 0; offset < OFFSETS; offset++) {
        Site read;
        int source = is_live && offset == centre ? (int)slot : -1;
        if (site_read(target, unpack_taps(list[offset]), &read) && is_live && offset != centre) {
            const Brick brick = find_brick(&index, brick_of(read));
            source = (int)~entry_of(&index, brick, bit_of(read), is_active(brick, bit_of(read)));
        }
        if (slot < pitch) sources[(u64)offset * pitch + slot] = source;
        found |= (uint)(source >= 0) << offset % 32;
        if (masks && (offset % 32 == 31 || offset == OFFSETS - 1))
            store_masks(masks, pitch, offset / 32, found, used), found = 0;
    }
}
