// The weight gradient on Intel's matrix units. INPUTS and OUTPUTS are multiples of 8, and DEPTH of 16.
//
// The depth counts pairs. Eight channels of a pair's upstream gradient are just what a lane holds of a left
// operand, so they go straight into registers. The features need turning, and pass through local memory as whole
// right operands: [DEPTH / 16][BLOCK_COLUMNS / LANES][8 couples of pairs][LANES].
//
// Pairs are read a turn or a slice before their rows, so that no load waits for another. A turn's rows are sent
// for during the turn before it.

#include "../kernels-common/convolution/weight_gradient.h"
#include "sub_group.h"
#include "xmx.h"

#define SLICES (DEPTH / 16)
#define OWN_RUNS (REGISTER_ROWS / 8)
#define OWN_COLUMNS (REGISTER_COLUMNS / LANES)
#define EIGHTS (BLOCK_COLUMNS / 8)
#define FETCHES DIVIDE_UP(DEPTH / 2 * EIGHTS, THREADS)
#define OWN_PAIRS (16 / LANES)

// Eight aligned channels of a row, or zeros.
DEVICE ushort8 fetch_eight(bool present, GLOBAL const Element* from) { return as_ushort8(fetch_chunk(present, from)); }

// Sends for the `width` channels from `first` of a row that has so many `channels`.
DEVICE void prefetch_row(bool present, GLOBAL const Element* row, uint first, uint width, uint channels) {
    UNROLL for (uint line = 0; line < width; line += 64 / sizeof(Element))
        prefetch_line(present && first + line < channels, row + first + line);
}

// Two pairs' values of each of eight channels, side by side.
DEVICE uint8 couple(ushort8 even, ushort8 odd) { return convert_uint8(even) | convert_uint8(odd) << 16; }

// Where the right operand that starts at a column lies in a buffer.
DEVICE uint operand_at(uint slice, uint column) { return slice * BLOCK_COLUMNS + column / LANES * LANES; }

// The couple of input rows for each of a work-item's fetches.
DEVICE void read_sources(GLOBAL const int2* pairs, Share share, uint turn, int sources[FETCHES][2]) {
    UNROLL for (int i = 0; i < FETCHES; i++)
        UNROLL for (int odd = 0; odd < 2; odd++)
            sources[i][odd] = pair_at(pairs, share, turn, (i * THREADS + THREAD) / EIGHTS * 2 + odd).x;
}

// A lane's upstream rows in a slice, which counts on through the turns.
DEVICE void read_targets(GLOBAL const int2* pairs, Share share, uint slice, int* targets) {
    UNROLL for (int n = 0; n < OWN_PAIRS; n++)
        targets[n] = pair_at(pairs, share, slice / SLICES, slice % SLICES * 16 + LANE * OWN_PAIRS + n).y;
}

SUB_GROUP_KERNEL weight_gradient(WEIGHT_GRADIENT_PARAMETERS) {
    SHARED uint8 features[2][SLICES * BLOCK_COLUMNS];
    SHARED uint chosen;
    const Tile tile = own_tile();
    const Share share = share_of(WORKERS, tile.worker, &chosen);
    const uint first_output = tile.first_output + first_own_row();
    GLOBAL const Element* own_input = input + tile.group * INPUTS + tile.first_input;
    GLOBAL const Element* own_upstream = upstream + tile.group * OUTPUTS + first_output;
    Sums sums[OWN_RUNS][OWN_COLUMNS] = {{0}};
    int sources[FETCHES][2], next_targets[OWN_PAIRS];
    read_sources(pairs, share, 0, sources);
    read_targets(pairs, share, 0, next_targets);
    int2 coming = pair_at(pairs, share, 1, THREAD % DEPTH);

    // A turn fills one buffer while slower sub-groups may still read the other, so one barrier suffices.
    for (uint turn = 0; turn < share.turns; turn++) {
        UNROLL for (int i = 0; i < FETCHES; i++) {
            const uint fetch = i * THREADS + THREAD, place = fetch / EIGHTS * 2, column = fetch % EIGHTS * 8;
            if (place >= DEPTH) continue;
            ushort8 values[2];
            UNROLL for (int odd = 0; odd < 2; odd++) {
                const int row = sources[i][odd];
                values[odd] =
                    fetch_eight(row >= 0 && tile.first_input + column < INPUTS, own_input + row * INPUT_WIDTH + column);
            }
            features[turn % 2][operand_at(place / 16, column) + (place % 16 / 2 * LANES + column % LANES) / 8] =
                couple(values[0], values[1]);
        }
        read_sources(pairs, share, turn + 1, sources);
        const bool sends = THREAD < DEPTH && coming.x >= 0;
        prefetch_row(sends, input + coming.x * INPUT_WIDTH + tile.group * INPUTS, tile.first_input, BLOCK_COLUMNS,
                     INPUTS);
        prefetch_row(sends, upstream + coming.y * OUTPUT_WIDTH + tile.group * OUTPUTS, tile.first_output, BLOCK_ROWS,
                     OUTPUTS);
        coming = pair_at(pairs, share, turn + 2, THREAD % DEPTH);
        BARRIER();

        NO_UNROLL for (int k = 0; k < SLICES; k++) {
            Right columns[OWN_COLUMNS];
            UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
                LOCAL const uint8* operand = features[turn % 2] + operand_at(k, first_own_column() + j * LANES);
                columns[j] = as_int8(intel_sub_group_block_read8((LOCAL const uint*)operand));
            }
            int targets[OWN_PAIRS];
            UNROLL for (int n = 0; n < OWN_PAIRS; n++) targets[n] = next_targets[n];
            read_targets(pairs, share, turn * SLICES + k + 1, next_targets);
            UNROLL for (int i = 0; i < OWN_RUNS; i++) {
                ushort8 values[OWN_PAIRS];
                UNROLL for (int n = 0; n < OWN_PAIRS; n++)
                    values[n] = fetch_eight(targets[n] >= 0 && first_output + i * 8 < OUTPUTS,
                                            own_upstream + targets[n] * OUTPUT_WIDTH + i * 8);
#if LANES == 16
                const Left run = as_short8(values[0]);
#else
                const Left run = as_int8(couple(values[0], values[1]));
#endif
                UNROLL for (int j = 0; j < OWN_COLUMNS; j++) sums[i][j] = multiply_add(run, columns[j], sums[i][j]);
            }
        }
    }

    UNROLL for (int i = 0; i < OWN_RUNS; i++)
        UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
            const uint row = first_output + i * 8, column = tile.first_input + first_own_column() + j * LANES + LANE;
            float run[8];
            unpack_sums(sums[i][j], run);
            if (row < OUTPUTS && column < INPUTS)
                UNROLL for (int n = 0; n < 8; n++) *partial_at(partials, tile, row + n, column) = run[n];
        }
}
