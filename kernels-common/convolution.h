// The contract of every `convolve` kernel, which computes a forward pass or an input gradient.
//
// The host sets TYPE; GROUPS; INPUTS and OUTPUTS, the channels of one group; OFFSETS; and the tiling as
// BLOCK_ROWS, BLOCK_COLUMNS, REGISTER_ROWS, REGISTER_COLUMNS, DEPTH, STAGES and THREADS. BLOCK_ROWS is 32,
// 64, 128 or 256. Every buffer is aligned to 16 bytes.
//
// The map comes as tiles. Targets are dealt into `pitch` slots, a multiple of 256; the first `rows` are live.
//   input     [source rows][GROUPS][INPUTS]; `merged` stands in for it if `links` has duplicates
//   weight    [GROUPS][OUTPUTS][OFFSETS][INPUTS]
//   sources   [OFFSETS][pitch]: the row that a slot reads, or -1; undefined for an offset that the tile's mask lacks
//   order     [pitch]: each slot's target row, or -1; null if slots are rows
//   masks     [MASK_WORDS][pitch / 32]: the offsets that each run of 32 slots uses
//   bias      [GROUPS][OUTPUTS], or null
//   residual  like the output, or null
//   output    [rows][GROUPS][OUTPUTS]
//
// A row's result must not depend on which other rows share its tile. So a kernel takes offsets in ascending
// order, and no matrix instruction spans two of them.

#define EPILOGUE_PARAMETERS \
    GLOBAL const Element* RESTRICT bias, GLOBAL const Element* RESTRICT residual, uint relu, GLOBAL Element* RESTRICT output
#define EPILOGUE bias, residual, relu, output

#define CONVOLVE_PARAMETERS                                                                                 \
    GLOBAL const Element* RESTRICT input, GLOBAL const Element* RESTRICT merged, GLOBAL const int* links,   \
    GLOBAL const Element* RESTRICT weight, GLOBAL const int* RESTRICT sources,                              \
    GLOBAL const int* RESTRICT order, GLOBAL const uint* RESTRICT masks, uint rows, uint pitch, EPILOGUE_PARAMETERS

#define MASK_WORDS DIVIDE_UP(OFFSETS, 32)
#define COLUMN_TILES DIVIDE_UP(OUTPUTS, BLOCK_COLUMNS)
#define INPUT_WIDTH ((u64)GROUPS * INPUTS)
#define OUTPUT_WIDTH ((u64)GROUPS * OUTPUTS)

// A work-group's part of the output. Those that read the same rows are neighbours in the grid.
typedef struct {
    uint first_slot, group, first_column;
} Tile;

DEVICE Tile own_tile(void) {
    Tile tile;
    tile.first_column = GROUP % COLUMN_TILES * BLOCK_COLUMNS;
    tile.group = GROUP / COLUMN_TILES % GROUPS;
    tile.first_slot = GROUP / COLUMN_TILES / GROUPS * BLOCK_ROWS;
    return tile;
}

// The offsets from 32 * word on that any row of a tile uses.
DEVICE uint tile_mask(GLOBAL const uint* masks, uint pitch, uint first_slot, int word) {
    uint mask = 0;
    UNROLL for (int i = 0; i < BLOCK_ROWS / 32; i++) mask |= masks[(u64)word * (pitch / 32) + first_slot / 32 + i];
    return mask;
}

DEVICE int target_of(GLOBAL const int* order, uint rows, uint slot) { return slot >= rows ? -1 : order ? order[slot] : (int)slot; }

// Adding zero turns -0 into +0, as the offsets that only other rows of the tile use would have done by chance.
DEVICE float activate(float value, uint relu) { return relu && value < 0.0f ? 0.0f : value + 0.0f; }

// Applies the epilogue to one sum, and stores it. `channel` counts across all groups.
DEVICE void store_result(EPILOGUE_PARAMETERS, int target, uint channel, float sum) {
    const u64 at = target * OUTPUT_WIDTH + channel;
    if (bias) sum += widen(bias[channel]);
    if (residual) sum += widen(residual[at]);
    output[at] = narrow(activate(sum, relu));
}

// Adds four elements of a tensor, if there is one. Only the load is conditional, which keeps the code small.
DEVICE void add_four(GLOBAL const Element* tensor, u64 at, float* sums) {
    Four bits = zero_four();
    float terms[4];
    if (tensor) bits = *(GLOBAL const Four*)(tensor + at);
    widen_four(bits, terms);
    UNROLL for (int i = 0; i < 4; i++) sums[i] += terms[i];
}

// The same for the four sums from `column` of a tile, a multiple of 4. It skips those that have no place.
DEVICE void store_four_results(EPILOGUE_PARAMETERS, int target, Tile tile, uint column, float* sums) {
    column += tile.first_column;
    if (target < 0 || (OUTPUTS % BLOCK_COLUMNS != 0 && column >= OUTPUTS)) return;
    const uint channel = tile.group * OUTPUTS + column;
#if OUTPUTS % 4 == 0
    const u64 at = target * OUTPUT_WIDTH + channel;
    add_four(bias, channel, sums);
    add_four(residual, at, sums);
    UNROLL for (int i = 0; i < 4; i++) sums[i] = activate(sums[i], relu);
    store_four(sums, output + at);
#else
    UNROLL for (int i = 0; i < 4; i++)
        if (column + i < OUTPUTS) store_result(EPILOGUE, target, channel + i, sums[i]);
#endif
}
