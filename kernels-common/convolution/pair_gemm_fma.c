// The weight gradient that runs on any GPU. INPUTS and OUTPUTS are multiples of 4.
//
// A turn's rows are fetched into registers while the previous turn's are multiplied, and its pairs a turn before that.

#include "weight_gradient.h"
#include "fma_tile.h"

DEVICE void place_four(LOCAL float4* buffer, uint width, uint fetch, const float* from) {
    float4 four;
    four.x = from[0], four.y = from[1], four.z = from[2], four.w = from[3];
    if (fetch < DEPTH * width / 4) buffer[fetch / (width / 4) * (width / 4 + 1) + fetch % (width / 4)] = four;
}

// The pair whose row one of a thread's fetches is from, if rows have `width` channels.
DEVICE int2 fetched_pair(GLOBAL const int2* pairs, Share share, uint turn, int i, uint width) {
    const uint place = (i * THREADS + THREAD) / (width / 4);
    return pair_at(pairs, share, place < DEPTH ? turn : share.turns, place);
}

DEVICE void look_ahead(GLOBAL const int2* pairs, Share share, uint turn, int* targets, int* sources) {
    UNROLL for (int i = 0; i < ROW_FETCHES; i++) targets[i] = fetched_pair(pairs, share, turn, i, BLOCK_ROWS).y;
    UNROLL for (int i = 0; i < COLUMN_FETCHES; i++) sources[i] = fetched_pair(pairs, share, turn, i, BLOCK_COLUMNS).x;
}

KERNEL(THREADS) weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    SHARED float4 gradients[2][DEPTH * ROW_PITCH / 4];
    SHARED float4 features[2][DEPTH * COLUMN_PITCH / 4];
    SHARED uint chosen;
    const Tile tile = own_tile();
    const Share share = share_of(WORKERS, tile.worker, &chosen);
    float sums[REGISTER_ROWS][REGISTER_COLUMNS] = {{0.0f}};
    int targets[ROW_FETCHES], sources[COLUMN_FETCHES];

    look_ahead(pairs, share, 0, targets, sources);
    for (uint turn = 0; turn <= share.turns; turn++) {
        float a[ROW_FETCHES][4], b[COLUMN_FETCHES][4];
        UNROLL for (int i = 0; i < ROW_FETCHES; i++) {
            const uint channel = tile.first_output + (i * THREADS + THREAD) % (BLOCK_ROWS / 4) * 4;
            fetch_four(targets[i] >= 0 && channel < OUTPUTS,
                       upstream + targets[i] * OUTPUT_WIDTH + tile.group * OUTPUTS + channel, a[i]);
        }
        UNROLL for (int i = 0; i < COLUMN_FETCHES; i++) {
            const uint channel = tile.first_input + (i * THREADS + THREAD) % (BLOCK_COLUMNS / 4) * 4;
            fetch_four(sources[i] >= 0 && channel < INPUTS,
                       input + sources[i] * INPUT_WIDTH + tile.group * INPUTS + channel, b[i]);
        }
        look_ahead(pairs, share, turn + 1, targets, sources);

        if (turn > 0) multiply(gradients[(turn - 1) % 2], features[(turn - 1) % 2], sums);

        UNROLL for (int i = 0; i < ROW_FETCHES; i++)
            place_four(gradients[turn % 2], BLOCK_ROWS, i * THREADS + THREAD, a[i]);
        UNROLL for (int i = 0; i < COLUMN_FETCHES; i++)
            place_four(features[turn % 2], BLOCK_COLUMNS, i * THREADS + THREAD, b[i]);
        BARRIER();
    }

    UNROLL for (int i = 0; i < REGISTER_ROWS; i++)
        UNROLL for (int j = 0; j < REGISTER_COLUMNS; j++) {
            const uint row = tile.first_output + own_row(i), column = tile.first_input + own_column(j);
            if (row < OUTPUTS && column < INPUTS) *partial_at(partials, tile, row, column) = sums[i][j];
        }
}
