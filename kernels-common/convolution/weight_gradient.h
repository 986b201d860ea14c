// The contract of every `weight_gradient` kernel. The macros are those of convolution.h.
//
//   input     [source rows][GROUPS][INPUTS], aligned to 16 bytes
//   upstream  [target rows][GROUPS][OUTPUTS], likewise
//   pairs     (source, target), offset by offset and in the targets' order
//   partials  [worker][GROUPS][OUTPUTS][INPUTS], which `sum_partials` adds up
//
// A work-group computes BLOCK_ROWS outputs by BLOCK_COLUMNS inputs of one worker's partial sum. An offset's
// workers take its pairs in turns of DEPTH. All workers then pass through the rows at the same pace, and find
// in the cache what the other offsets' workers have just read.

#pragma once

#include "../dialect/element.h"
#include "workers.h"

#define WEIGHT_GRADIENT_PARAMETERS \
    GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT upstream, GLOBAL const int2* RESTRICT pairs, \
        WORKER_PARAMETERS, GLOBAL float* RESTRICT partials

#define ROW_TILES DIVIDE_UP(OUTPUTS, BLOCK_ROWS)
#define COLUMN_TILES DIVIDE_UP(INPUTS, BLOCK_COLUMNS)
#define INPUT_WIDTH ((u64)GROUPS * INPUTS)
#define OUTPUT_WIDTH ((u64)GROUPS * OUTPUTS)

// A work-group's part of the partial sums. Those that read the same pairs are neighbours in the grid.
typedef struct {
    uint worker, group, first_output, first_input;
} Tile;

DEVICE Tile own_tile(void) {
    Tile tile;
    tile.first_input = GROUP % COLUMN_TILES * BLOCK_COLUMNS;
    tile.first_output = GROUP / COLUMN_TILES % ROW_TILES * BLOCK_ROWS;
    tile.group = GROUP / (COLUMN_TILES * ROW_TILES) % GROUPS;
    tile.worker = GROUP / (COLUMN_TILES * ROW_TILES) / GROUPS;
    return tile;
}

// A worker's turns start at `first`, `first + step` and so on, and its pairs stop at `end`.
typedef struct {
    uint first, step, end, turns;
} Share;

// Every thread calls this, with one shared word. A worker that was not needed gets no turns.
DEVICE Share share_of(WORKER_PARAMETERS, uint worker, LOCAL uint* chosen) {
    for (uint offset = THREAD; offset < OFFSETS; offset += THREADS) {
        const bool is_last = offset + 1 == OFFSETS || worker < first_worker(WORKERS, OFFSETS, offset + 1);
        if (first_worker(WORKERS, OFFSETS, offset) <= worker && is_last) *chosen = offset;
    }
    BARRIER();
    const uint offset = *chosen;
    const uint first = first_worker(WORKERS, OFFSETS, offset), after = first_worker(WORKERS, OFFSETS, offset + 1);
    Share share;
    share.first = starts[offset * stride] + (worker - first) * DEPTH;
    share.step = (after - first) * DEPTH;
    share.end = starts[(offset + 1) * stride];
    share.turns = worker < after && share.first < share.end ? DIVIDE_UP(share.end - share.first, share.step) : 0;
    return share;
}

// The pair at `place` in one of a worker's turns, or (-1, -1) past the end.
DEVICE int2 pair_at(GLOBAL const int2* pairs, Share share, uint turn, uint place) {
    const uint at = share.first + turn * share.step + place;
    int2 pair;
    pair.x = pair.y = -1;
    if (turn < share.turns && at < share.end) pair = pairs[at];
    return pair;
}

// The address of a partial sum, by its channels within the tile's group.
DEVICE GLOBAL float* partial_at(GLOBAL float* partials, Tile tile, uint output, uint input) {
    return partials + (((u64)tile.worker * GROUPS + tile.group) * OUTPUTS + output) * INPUTS + input;
}
