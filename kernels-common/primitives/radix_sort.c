// One pass of a stable radix sort of 64-bit keys, on the four bits from `shift`.
//
// A work-group takes a BLOCK of keys, and a thread a RUN of consecutive ones. Counts are laid out as
// [digit][work-group], so that their scan is where each work-group's keys of each digit start.

#include "scan.h"

DEVICE uint digit_of(u64 key, uint shift) { return (uint)(key >> shift) % DIGITS; }

KERNEL(THREADS) count_digits(GLOBAL const u64* keys, uint count, uint shift, GLOBAL uint* counts) {
    SHARED uint seen[DIGITS];
    if (THREAD < DIGITS) seen[THREAD] = 0;
    BARRIER();
    for (uint i = GROUP * BLOCK + THREAD; i < min((GROUP + 1) * BLOCK, count); i += THREADS)
        atomic_add(&seen[digit_of(keys[i], shift)], 1u);
    BARRIER();
    if (THREAD < DIGITS) counts[THREAD * GROUP_COUNT + GROUP] = seen[THREAD];
}

KERNEL(THREADS) move_keys(GLOBAL const u64* keys, uint count, uint shift, GLOBAL const uint* starts,
                          GLOBAL u64* sorted) {
    SHARED uint ranks[DIGITS * THREADS]; // [digit][thread]
    SHARED uint scratch[THREADS];
    SHARED uint bases[DIGITS];
    const uint first = GROUP * BLOCK + THREAD * RUN, end = min(first + RUN, count);
    for (int digit = 0; digit < DIGITS; digit++) ranks[digit * THREADS + THREAD] = 0;
    for (uint i = first; i < end; i++) ranks[digit_of(keys[i], shift) * THREADS + THREAD]++;
    BARRIER();

    uint sum = 0;
    for (int i = 0; i < DIGITS; i++) sum += ranks[THREAD * DIGITS + i];
    sum = sum_below(sum, scratch);
    for (int i = 0; i < DIGITS; i++) {
        const uint here = ranks[THREAD * DIGITS + i];
        ranks[THREAD * DIGITS + i] = sum;
        sum += here;
    }
    BARRIER();
    if (THREAD < DIGITS) bases[THREAD] = starts[THREAD * GROUP_COUNT + GROUP] - ranks[THREAD * THREADS];
    BARRIER();

    for (uint i = first; i < end; i++) {
        const uint digit = digit_of(keys[i], shift);
        sorted[bases[digit] + ranks[digit * THREADS + THREAD]++] = keys[i];
    }
}
