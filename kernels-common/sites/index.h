// The index that finds the lowest row at a site.
//
// Space is cut into bricks of 64 cells. A hash table holds each occupied brick's bitmap, and a cell's rank
// among the set bits leads to its row. A 3x3x3 window thus costs 3.4 probes on average, not 27.
//
// A brick within `box`, which covers the grid, has a 31-bit number, and one comparison recognises its slot.
// Any other is a stray: its slot names one of its rows, whose coords are then compared. So any coords work,
// with 32-bit atomics. On a LATTICE the box is the one that the rows' bricks span, which the device measures.
//
// The index is one array of words, all zero at first:
//   [HAS_STRAYS]   1 if any brick is a stray
//   [SITES]        the ranks that have been given out, and so the number of distinct sites
//   [NO_ENTRY]     stays zero
//   from [BOUNDS]  on a lattice, for each column of the coords, its `lower_bound` and `upper_bound` in bricks
//   from [RANKS]   `capacity / 2` words: for each rank, the complement of the lowest row at that site
//   after those    `capacity` slots of four words: 1 + a number, or STRAY + a row; the first rank; the bitmap
//   last           a slot that stays empty
// The capacity is a multiple of 8, and at least twice the number of rows. A thread with nothing to look up reads
// the words that stay zero, which costs less than a branch.

#pragma once

#include "site.h"

#define HAS_STRAYS 0
#define SITES 1
#define NO_ENTRY 3
#define BOUNDS 4
#define RANKS INDEX_HEAD
#define SLOT(capacity, number) (4 * (u64)(RANKS / 4 + (capacity) / 8 + (number)))
#define STRAY 0x80000000u

typedef struct {
    GLOBAL const int* coords;
    GLOBAL const uint* words;
    uint capacity, seed, box[5];
    int origin[5];
} Index;

// The box comes as a grid of bricks.
#define INDEX_PARAMETERS(qualifier) \
    GLOBAL const int* RESTRICT coords, GLOBAL qualifier uint* RESTRICT words, uint capacity, uint seed, GRID_PARAMETERS
#if LATTICE
#define INDEX(name) const Index name = measured_index(coords, words, capacity, seed)
#else
#define INDEX(name) const Index name = {coords, words, capacity, seed, {batch, extent0, extent1, extent2, extent3}, {0}}
#endif

// Words of which the largest stands for the least position, and for the greatest. Each function is its own inverse.
DEVICE uint lower_bound(uint position) { return position ^ 0x7FFFFFFFu; }
DEVICE uint upper_bound(uint position) { return position ^ 0x80000000u; }

// If 31 bits cannot number the box, it is left empty and every brick is a stray.
DEVICE Index measured_index(GLOBAL const int* coords, GLOBAL const uint* words, uint capacity, uint seed) {
    Index index = {coords, words, capacity, seed, {0}, {0}};
    u64 bricks = 1;
    UNROLL for (int i = 0; i <= AXES; i++) {
        const uint low = lower_bound(words[BOUNDS + 2 * i]), span = upper_bound(words[BOUNDS + 2 * i + 1]) - low;
        index.origin[i] = (int)low, index.box[i] = span + 1;
        bricks *= (u64)span + 1;
        if (bricks > STRAY) bricks = STRAY;
    }
    if (bricks == STRAY) index.box[0] = 0;
    return index;
}

// Bricks are 64, 8x8, 4x4x4 or 1x4x4x4 cells.
DEVICE int brick_shift(int axis) { return AXES < 4 ? 6 / AXES : axis == 0 ? 0 : 2; }

// The bits of a bitmap from one cell to the next along an axis.
DEVICE uint bit_stride(int axis) { return 1u << brick_shift(AXES - 1) * (AXES - 1 - axis); }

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

// 1 + a brick's number, or 0 for a stray.
DEVICE uint key_of(const Index* index, Site brick) {
    uint number = 0;
    bool inside = true;
    UNROLL for (int i = 0; i <= AXES; i++) {
        const uint within = (uint)brick.at[i] - (uint)index->origin[i];
        inside &= within < index->box[i];
        number = number * index->box[i] + within;
    }
    return inside ? number + 1 : 0;
}

// What a brick's probes start from. The seed is random, so that no input can be made to collide.
DEVICE uint hash_of(const Index* index, Site brick, uint key) {
    if (key == 0) {
        UNROLL for (int i = 0; i <= AXES; i++) key = scramble((key ^ key >> 16 ^ index->seed) + (uint)brick.at[i]);
    }
    return key;
}

// Each probe is hashed anew, because a launch lasts as long as its longest chain and neighbouring slots would
// cluster. The scrambled values run through all 2^32, so a chain reaches every slot.
DEVICE uint slot_at(const Index* index, uint hash, uint probe) {
    return mul_hi(scramble((hash ^ index->seed) + probe * 0x632BE5ABu), index->capacity);
}

// Whether the first word of a taken slot means this brick.
DEVICE bool names_brick(const Index* index, uint name, Site brick, uint key) {
    if (key != 0 || name < STRAY) return name == key;
    const Site other = brick_of(load_site(index->coords, name - STRAY));
    int differences = 0;
    UNROLL for (int i = 0; i <= AXES; i++) differences |= other.at[i] ^ brick.at[i];
    return differences == 0;
}

DEVICE uint4 load_slot(const Index* index, uint slot) {
    return ((GLOBAL const uint4*)(index->words + SLOT(index->capacity, 0)))[slot];
}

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
DEVICE Brick find_brick(const Index* index, Site brick) {
    const uint key = key_of(index, brick), hash = hash_of(index, brick, key);
    NO_UNROLL for (uint probe = 0;; probe++) {
        const uint4 slot = load_slot(index, slot_at(index, hash, probe));
        if (slot.x == 0 || names_brick(index, slot.x, brick, key)) return brick_in(slot);
    }
}

DEVICE uint rank_in(Brick brick, uint bit) { return brick.first_rank + (uint)popcount(brick.bitmap << (63 - bit)) - 1; }

DEVICE bool is_active(Brick brick, uint bit) { return (i64)(brick.bitmap << (63 - bit)) < 0; }

DEVICE void record_row(GLOBAL uint* words, Brick brick, uint bit, uint row) {
    atomic_max(&words[RANKS + rank_in(brick, bit)], ~row);
}

// The complement of the lowest row in an active cell, or 0 if it is not `wanted`.
DEVICE uint entry_of(const Index* index, Brick brick, uint bit, bool wanted) {
    const uint place = RANKS + rank_in(brick, bit);
    return index->words[wanted ? place : NO_ENTRY];
}
