// Builds the lists that links.h describes. With no duplicates, each kernel returns at once.

#include "index.h"
#include "links.h"

KERNEL(THREADS) find_lowest(INDEX_PARAMETERS(const), EXTENTS_PARAMETERS(const), GLOBAL int* links) {
    const uint rows = LIVE_ROWS;
    INDEX(index);
    if (GROUP == 0 && THREAD == 0) links[0] = words[SITES] < rows;
    if (words[SITES] == rows) return;
    FOR_EACH(row, rows) {
        const Site site = load_site(coords, (uint)row);
        links[LOWEST(row)] = (int)~entry_of(&index, find_brick(&index, brick_of(site)), bit_of(site), true);
        links[NEXT(row)] = -1;
    }
}

// Puts each further row directly behind the lowest, in no fixed order.
KERNEL(THREADS) push_duplicates(EXTENTS_PARAMETERS(const), GLOBAL int* links) {
    const uint rows = LIVE_ROWS;
    if (!links[0]) return;
    FOR_EACH(row, rows) {
        const int lowest = links[LOWEST(row)];
        if (lowest != (int)row) links[NEXT(row)] = (int)atomic_xchg((GLOBAL uint*)links + NEXT(lowest), (uint)row);
    }
}

// Sorts each list with a stable partition for each bit of the row number, so that a long one stays linear.
KERNEL(THREADS) sort_duplicates(EXTENTS_PARAMETERS(const), GLOBAL int* links) {
    const uint rows = LIVE_ROWS;
    if (!links[0]) return;
    FOR_EACH(head, rows) {
        if (links[LOWEST(head)] != (int)head || links[NEXT(head)] < 0 || links[NEXT(links[NEXT(head)])] < 0) continue;
        for (uint bit = 1; bit < rows; bit *= 2) {
            int last_clear = (int)head, first_set = -1, last_set = -1;
            for (int row = links[NEXT(head)]; row >= 0; row = links[NEXT(row)]) {
                if (!(row & bit)) links[NEXT(last_clear)] = row, last_clear = row;
                else if (first_set < 0) first_set = last_set = row;
                else links[NEXT(last_set)] = row, last_set = row;
            }
            links[NEXT(last_clear)] = first_set;
            if (last_set >= 0) links[NEXT(last_set)] = -1;
        }
    }
}
