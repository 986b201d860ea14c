// The lists that join the rows of each duplicated site in ascending order.
//
// links[0] says whether there are duplicates at all, and the rest is written only if so: for each row, the
// lowest row at its site and the next one, or -1. Sites that are known to be distinct pass a null pointer.

#pragma once

#include "../dialect/common.h"

#define LOWEST(row) (1 + 2 * (u64)(row))
#define NEXT(row) (2 + 2 * (u64)(row))

DEVICE bool has_duplicates(GLOBAL const int* links) { return links && OPTIONAL(links)[0]; }
DEVICE bool is_lowest(GLOBAL const int* links, int row) {
    return !has_duplicates(links) || OPTIONAL(links)[LOWEST(row)] == row;
}
DEVICE int next_duplicate(GLOBAL const int* links, int row) {
    return has_duplicates(links) ? OPTIONAL(links)[NEXT(row)] : -1;
}
