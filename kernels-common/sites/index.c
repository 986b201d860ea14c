// Builds the index that index.h describes, in three launches over the rows, or on a lattice in four.

#include "index.h"

// Marks the entry in `slot_of` of the row that claimed the slot.
#define CLAIMED 0x80000000u

#if LATTICE
KERNEL(THREADS) measure_box(GLOBAL const int* RESTRICT coords, EXTENTS_PARAMETERS(const), GLOBAL uint* words) {
    SHARED uint bounds[2 * (1 + AXES)];
    uint own[2 * (1 + AXES)] = {0};
    const uint rows = LIVE_ROWS;
    if (THREAD < 2 * (1 + AXES)) bounds[THREAD] = 0;
    FOR_EACH(row, rows) {
        const Site brick = brick_of(load_site(coords, (uint)row));
        UNROLL for (int i = 0; i <= AXES; i++) {
            own[2 * i] = max(own[2 * i], lower_bound((uint)brick.at[i]));
            own[2 * i + 1] = max(own[2 * i + 1], upper_bound((uint)brick.at[i]));
        }
    }
    BARRIER();
    UNROLL for (int i = 0; i < 2 * (1 + AXES); i++) atomic_max(&bounds[i], own[i]);
    BARRIER();
    if (THREAD < 2 * (1 + AXES)) atomic_max(&words[BOUNDS + THREAD], bounds[THREAD]);
}
#endif

// Finds or claims a slot for each row's brick, and sets the row's bit there.
KERNEL(THREADS) claim_slots(INDEX_PARAMETERS(), EXTENTS_PARAMETERS(const), GLOBAL uint* slot_of) {
    INDEX(index);
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row), brick = brick_of(site);
        const uint key = key_of(&index, brick), hash = hash_of(&index, brick, key), bit = bit_of(site);
        uint slot, name;
        for (uint probe = 0;; probe++) {
            slot = slot_at(&index, hash, probe);
            name = atomic_cmpxchg(&words[SLOT(capacity, slot)], 0u, key ? key : STRAY + (uint)row);
            if (name == 0 || names_brick(&index, name, brick, key)) break;
        }
        slot_of[row] = name == 0 ? CLAIMED + slot : slot;
        atomic_or(&words[SLOT(capacity, slot) + 2 + bit / 32], 1u << bit % 32);
        if (name == 0 && key == 0) atomic_or(&words[HAS_STRAYS], 1u);
    }
}

// The row that claimed each slot takes a run of ranks for its brick. There is one thread for each row. If every row
// gets a rank, the sites are distinct, and `ticket` is stored in any `notice`.
KERNEL(THREADS) give_ranks(GLOBAL uint* words, uint capacity, EXTENTS_PARAMETERS(const),
                           GLOBAL const uint* RESTRICT slot_of, GLOBAL u64* notice, u64 ticket) {
    SHARED uint taken, start;
    const uint row = GROUP * THREADS + THREAD, entry = row < LIVE_ROWS ? slot_of[row] : 0;
    GLOBAL uint* slot = words + SLOT(capacity, entry % CLAIMED);
    if (THREAD == 0) taken = 0;
    BARRIER();
    const uint first = entry >= CLAIMED ? atomic_add(&taken, (uint)(popcount(slot[2]) + popcount(slot[3]))) : 0;
    BARRIER();
    if (THREAD == 0) start = atomic_add(&words[SITES], taken);
    BARRIER();
    if (entry >= CLAIMED) slot[1] = start + first;
    if (THREAD == 0 && notice && taken > 0 && start + taken == most_rows) *notice = ticket;
}

KERNEL(THREADS) record_rows(INDEX_PARAMETERS(), EXTENTS_PARAMETERS(const), GLOBAL const uint* RESTRICT slot_of) {
    INDEX(index);
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, rows) {
        const Brick brick = brick_in(load_slot(&index, slot_of[row] % CLAIMED));
        record_row(words, brick, bit_of(load_site(coords, (uint)row)), (uint)row);
    }
}
