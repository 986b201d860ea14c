// The contract of every `convolve` kernel, which computes a forward pass or an input gradient.
//
// The host sets TYPE; GROUPS; INPUTS and OUTPUTS, the channels of one group; OFFSETS; and the tiling as
// BLOCK_ROWS, BLOCK_COLUMNS, REGISTER_ROWS, REGISTER_COLUMNS, DEPTH, STAGES and THREADS. BLOCK_ROWS is 32,
// 64, 128 or 256. Every buffer is aligned to 16 bytes. The sums pass through the chain of chain.h, unless the
// output is I32.
//
// The map comes as tiles. Targets are dealt into `pitch` slots, a multiple of 256; the first `rows` are live.
//   input     [source rows][GROUPS][INPUTS]; `merged` stands in for it if `links` has duplicates
//   weight    [GROUPS][OUTPUTS][OFFSETS][INPUTS]
//   sources   [OFFSETS][pitch]: the row that a slot reads, or -1; undefined for an offset that the tile's mask lacks
//   order     [pitch]: each slot's target row, or a number that is no row; null if slots are rows
//   masks     [MASK_WORDS][pitch / 32]: the offsets that each run of 32 slots uses
//   output    [rows][GROUPS][OUTPUTS]
//
// A row's result must not depend on which other rows share its tile. So a kernel takes offsets in a fixed
// order, and no matrix instruction spans two of them.

#pragma once

#include "../dialect/chain.h"
#include "../sites/links.h"

#define CONVOLVE_PARAMETERS \
    GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT merged, GLOBAL const int *links, \
        GLOBAL const Element* RESTRICT weight, GLOBAL const int* RESTRICT sources, GLOBAL const int* RESTRICT order, \
        GLOBAL const uint* RESTRICT masks, uint rows, uint pitch, CHAIN_PARAMETERS

#define MASK_WORDS DIVIDE_UP(OFFSETS, 32)
#define COLUMN_TILES DIVIDE_UP(OUTPUTS, BLOCK_COLUMNS)
#define INPUT_WIDTH ((u64)GROUPS * INPUTS)
#define OUTPUT_WIDTH ((u64)GROUPS * OUTPUTS)

// The work-groups that share a tile, each taking some of its offsets.
#ifndef SPLITS
#define SPLITS 1
#endif

// A work-group's part of the output. Those that read the same rows are neighbours in the grid.
typedef struct {
    uint first_slot, group, first_column;
} Tile;

DEVICE Tile own_tile(void) {
    const uint number = GROUP / SPLITS;
    Tile tile;
    tile.first_column = number % COLUMN_TILES * BLOCK_COLUMNS;
    tile.group = number / COLUMN_TILES % GROUPS;
    tile.first_slot = number / COLUMN_TILES / GROUPS * BLOCK_ROWS;
    return tile;
}

// The offsets from 32 * word on that any row of a tile uses.
DEVICE uint tile_mask(GLOBAL const uint* masks, uint pitch, uint first_slot, int word) {
    uint mask = 0;
    UNROLL for (int i = 0; i < BLOCK_ROWS / 32; i++) mask |= masks[(u64)word * (pitch / 32) + first_slot / 32 + i];
    return mask;
}

// A slot's target row, or -1.
DEVICE int target_of(GLOBAL const int* order, uint rows, uint slot) {
    const uint row = order && slot < rows ? (uint)OPTIONAL(order)[slot] : slot;
    return row < rows ? (int)row : -1;
}

// Adding zero turns -0 into +0, as the offsets that only other rows of the tile use would have done by chance.
DEVICE float chain_input(Sum sum) { return (float)(sum + 0); }

// Finishes `count` sums of a row, one or four. `channel` counts across all groups.
DEVICE void store_results(CHAIN_PARAMETERS, int target, uint channel, int count, const Sum* sums) {
    const u64 at = target * OUTPUT_WIDTH + channel;
    float values[4];
    UNROLL for (int i = 0; i < 4; i++) {
#if OUTPUT_TYPE == I32
        if (i < count) ((GLOBAL int*)output)[at + i] = sums[i];
#else
        if (i < count) values[i] = chain_input(sums[i]);
#endif
    }
    if (OUTPUT_TYPE != I32) finish_chain(CHAIN, at, channel, count, values);
}

DEVICE void store_result(CHAIN_PARAMETERS, int target, uint channel, Sum sum) {
    store_results(CHAIN, target, channel, 1, &sum);
}

// Finishes the four sums from `column` of a tile, a multiple of 4. It skips those that have no place.
DEVICE void store_four_results(CHAIN_PARAMETERS, int target, Tile tile, uint column, const Sum* sums) {
    column += tile.first_column;
    if (target < 0 || (OUTPUTS % BLOCK_COLUMNS != 0 && column >= OUTPUTS)) return;
    const uint channel = tile.group * OUTPUTS + column;
#if OUTPUTS % 4 == 0
    store_results(CHAIN, target, channel, 4, sums);
#else
    UNROLL for (int i = 0; i < 4; i++)
        if (column + i < OUTPUTS) store_result(CHAIN, target, channel + i, sums[i]);
#endif
}
