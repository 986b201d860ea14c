// The two ways in which a convolution's weights reach the matrix units, as left operands.
//
// With two STAGES, the sub-groups share them through local memory, as [slice][column][two chunks]. With one, each
// sub-group reads its own with 2-D block loads. It then needs no barrier, and skips every offset that its rows lack.
//
// A step is named by where it starts in a row of the weight. `start_weights` comes a step before `land_weights`.

#pragma once

#include "../kernels-common/convolution/convolution.h"
#include "sub_group.h"
#include "xmx.h"

#define ROW_LENGTH ((uint)OFFSETS * INPUTS)

#if STAGES == 2

#define STAGE_CHUNKS (BLOCK_COLUMNS * DEPTH / CHUNK)
#define FETCHES DIVIDE_UP(STAGE_CHUNKS, THREADS)

typedef struct {
    GLOBAL const Element* weight;
    LOCAL uint4* stages;
    uint4 fetched[FETCHES];
    uint place;
} Weights;

DEVICE void start_weights(Weights* weights, Tile tile, uint step) {
    UNROLL for (int i = 0; i < FETCHES; i++) {
        const uint fetch = i * THREADS + THREAD, column = tile.first_column + fetch / (DEPTH / CHUNK);
        const u64 at = ((u64)tile.group * OUTPUTS + column) * ROW_LENGTH + step + fetch % (DEPTH / CHUNK) * CHUNK;
        weights->fetched[i] = fetch_chunk(fetch < STAGE_CHUNKS && column < OUTPUTS, weights->weight + at);
    }
}

// A step fills one stage while slower sub-groups may still read the other, so one barrier suffices.
DEVICE void land_weights(Weights* weights) {
    weights->place = STAGE_CHUNKS - weights->place;
    UNROLL for (int i = 0; i < FETCHES; i++) {
        const uint fetch = i * THREADS + THREAD, column = fetch / (DEPTH / CHUNK), chunk = fetch % (DEPTH / CHUNK);
        if (fetch < STAGE_CHUNKS)
            weights->stages[weights->place + (chunk / 2 * BLOCK_COLUMNS + column) * 2 + chunk % 2] =
                weights->fetched[i];
    }
    BARRIER();
}

// One slice of the 8 columns from `column` of the block.
DEVICE Left read_weights(const Weights* weights, Tile tile, uint step, int slice, uint column) {
    return read_left(weights->stages + weights->place + (slice * BLOCK_COLUMNS + column) * 2);
}

#else

#define STAGE_CHUNKS 1

typedef struct {
    GLOBAL const Element* weight;
    LOCAL uint4* stages;
} Weights;

// The whole weight as a surface of 16-bit pieces. What lies outside it reads as zeros.
#define ROW_BYTES (ROW_LENGTH * (int)sizeof(Element))
#define HEIGHT (GROUPS * OUTPUTS)

DEVICE int2 corner_of(Tile tile, uint step, int slice, uint column) {
    return (int2)((step / SLICE + slice) * 16, tile.group * OUTPUTS + tile.first_column + column);
}

DEVICE void start_weights(Weights* weights, Tile tile, uint step) {
    UNROLL for (int column = 0; column < REGISTER_COLUMNS; column += 8)
        intel_sub_group_2d_block_prefetch_16b_8r16x2c((GLOBAL void*)weights->weight, ROW_BYTES, HEIGHT, ROW_BYTES,
                                                      corner_of(tile, step, 0, first_own_column() + column));
}

DEVICE void land_weights(Weights* weights) {}

DEVICE Left read_weights(const Weights* weights, Tile tile, uint step, int slice, uint column) {
    ushort8 rows;
    intel_sub_group_2d_block_read_16b_8r16x1c((GLOBAL void*)weights->weight, ROW_BYTES, HEIGHT, ROW_BYTES,
                                              corner_of(tile, step, slice, column), (ushort*)&rows);
    return as_short8(rows);
}

#endif
