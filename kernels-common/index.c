// Builds the index that index.h describes, in three launches over the rows.

// Finds or claims a slot for each row's brick, and sets the row's bit there.
KERNEL(THREADS) claim_slots(GLOBAL const int* RESTRICT coords, GLOBAL uint* index, uint capacity, uint seed, uint rows,
                            GLOBAL uint* slot_of) {
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row), brick = brick_of(site);
        uint slot = first_slot(brick, capacity, seed);
        for (;; slot = next_slot(slot, capacity)) {
            const uint holder = atomic_cmpxchg(&index[SLOT(slot)], 0u, (uint)row + 1);
            if (holder == 0 || row_is_in(coords, holder - 1, brick)) break;
        }
        slot_of[row] = slot;
        const uint bit = bit_of(site), flag = 1u << bit % 32;
        if (atomic_or(&index[SLOT(slot) + 2 + bit / 32], flag) & flag) atomic_or(&index[0], 1u);
    }
}

// The row that names each brick takes a run of ranks for it. There is one thread for each row.
KERNEL(THREADS) give_ranks(GLOBAL uint* index, uint rows, GLOBAL const uint* RESTRICT slot_of) {
    SHARED uint taken, start;
    const uint row = GROUP * THREADS + THREAD;
    GLOBAL uint* slot = index + SLOT(row < rows ? slot_of[row] : 0);
    const bool names_brick = row < rows && slot[0] == row + 1;
    if (THREAD == 0) taken = 0;
    BARRIER();
    const uint first = names_brick ? atomic_add(&taken, (uint)(popcount(slot[2]) + popcount(slot[3]))) : 0;
    BARRIER();
    if (THREAD == 0) start = atomic_add(&index[1], taken);
    BARRIER();
    if (names_brick) slot[1] = start + first;
}

KERNEL(THREADS) record_rows(GLOBAL const int* RESTRICT coords, GLOBAL uint* index, uint capacity, uint rows,
                            GLOBAL const uint* RESTRICT slot_of) {
    FOR_EACH(row, rows) {
        const Brick brick = brick_in(*(GLOBAL const uint4*)(index + SLOT(slot_of[row])));
        atomic_max(&index[RANK(rank_in(brick, bit_of(load_site(coords, (uint)row))))], ~(uint)row);
    }
}
