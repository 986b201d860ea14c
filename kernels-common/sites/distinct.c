// Finds the first of the candidates at each site, with no bounds on their coords.
//
// `table` is zero at first, and has at least twice as many slots as there are candidates. A slot ends with the
// complement of the first candidate at its site, in whichever order the threads come.

#include "site.h"

// `flags` says which candidates exist, and is changed to 1 + the slot of each.
KERNEL(THREADS) claim_sites(GLOBAL const int* RESTRICT candidates, uint count, GLOBAL uint* table, uint capacity,
                            uint seed, GLOBAL uint* RESTRICT flags) {
    FOR_EACH(own, count) {
        if (!flags[own]) continue;
        const Site site = load_site(candidates, (uint)own);
        uint hash = 0, slot;
        UNROLL for (int i = 0; i <= AXES; i++) hash = scramble((hash ^ hash >> 16 ^ seed) + (uint)site.at[i]);
        for (;; hash += 0x632BE5ABu) {
            slot = mul_hi(scramble(hash), capacity);
            const uint held = atomic_cmpxchg(&table[slot], 0u, ~(uint)own);
            if (held == 0) break;
            const Site other = load_site(candidates, ~held);
            int differences = 0;
            UNROLL for (int i = 0; i <= AXES; i++) differences |= other.at[i] ^ site.at[i];
            if (differences != 0) continue;
            if (own < ~held) atomic_max(&table[slot], ~(uint)own);
            break;
        }
        flags[own] = 1 + slot;
    }
}

// Leaves a flag only on the first candidate at each site.
KERNEL(THREADS) flag_firsts(GLOBAL const uint* RESTRICT table, uint count, GLOBAL uint* RESTRICT flags) {
    FOR_EACH(own, count) flags[own] = flags[own] && table[flags[own] - 1] == ~(uint)own;
}
