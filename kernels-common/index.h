// The index that finds the lowest row at a site.
//
// Space is cut into bricks of 64 cells. A hash table holds each occupied brick's bitmap, and a cell's rank
// among the set bits leads to its row. A 3x3x3 window thus costs 3.4 probes on average, not 27. A slot
// names its brick by one of the brick's rows, so any coords work, inside the grid or not, with 32-bit atomics.
//
// The index is one array of words, all zero at first:
//   [0]           whether any site has two rows
//   [1]           the ranks that have been given out
//   from [4]      `capacity` slots of four words: 1 + a row in the brick, its first rank, its bitmap
//   after those   for each rank, the complement of the lowest row at that site

#define INDEX_PARAMETERS GLOBAL const int* RESTRICT coords, GLOBAL const uint* RESTRICT index, uint capacity, uint seed
#define INDEX coords, index, capacity, seed

#define SLOT(number) (4 + 4 * (u64)(number))
#define RANK(number) (SLOT(capacity) + (number))

// Bricks are 64, 8x8, 4x4x4 or 1x4x4x4 cells.
DEVICE int brick_shift(int axis) { return AXES < 4 ? 6 / AXES : axis == 0 ? 0 : 2; }

DEVICE Site brick_of(Site site) {
    UNROLL for (int axis = 0; axis < AXES; axis++) site.at[1 + axis] >>= brick_shift(axis);
    return site;
}

DEVICE uint bit_of(Site site) {
    uint bit = 0;
    UNROLL for (int axis = 0; axis < AXES; axis++)
        bit = bit << brick_shift(axis) | (site.at[1 + axis] & ((1 << brick_shift(axis)) - 1));
    return bit;
}

DEVICE bool row_is_in(GLOBAL const int* coords, uint row, Site brick) {
    const Site other = brick_of(load_site(coords, row));
    int differences = 0;
    UNROLL for (int i = 0; i <= AXES; i++) differences |= other.at[i] ^ brick.at[i];
    return differences == 0;
}

// The seed is random, so that no input can be made to collide.
DEVICE uint first_slot(Site brick, uint capacity, uint seed) {
    UNROLL for (int i = 0; i <= AXES; i++) seed = scramble((seed ^ seed >> 16) + (uint)brick.at[i]);
    return mul_hi(seed, capacity);
}

DEVICE uint next_slot(uint slot, uint capacity) { return slot + 1 == capacity ? 0 : slot + 1; }

typedef struct {
    u64 bitmap;
    uint first_rank;
} Brick;

DEVICE Brick brick_in(uint4 slot) {
    Brick brick;
    brick.bitmap = (u64)slot.w << 32 | slot.z;
    brick.first_rank = slot.y;
    return brick;
}

// A brick with no rows has an empty bitmap.
DEVICE Brick find_brick(INDEX_PARAMETERS, Site brick) {
    for (uint number = first_slot(brick, capacity, seed);; number = next_slot(number, capacity)) {
        const uint4 slot = *(GLOBAL const uint4*)(index + SLOT(number));
        if (slot.x == 0 || row_is_in(coords, slot.x - 1, brick)) return brick_in(slot);
    }
}

DEVICE uint rank_in(Brick brick, uint bit) { return brick.first_rank + (uint)popcount(brick.bitmap & (((u64)1 << bit) - 1)); }

// The lowest row in one cell of a brick, or -1.
DEVICE int row_in(GLOBAL const uint* index, uint capacity, Brick brick, uint bit) {
    return brick.bitmap >> bit & 1 ? (int)~index[RANK(rank_in(brick, bit))] : -1;
}
