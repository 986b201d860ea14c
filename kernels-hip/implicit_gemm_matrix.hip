// Convolution with MFMA or WMMA. INPUTS is whole chunks, and for floats whole slices.
//
// A tile's reduction runs over (the offsets that it uses) x INPUTS, so narrow layers pack several offsets into
// a step. A thread copies the same chunk of every LINES-th line. A wave skips the products of a step whose offsets none
// of its own rows uses.
//
// In a small layer each of WAVE_SPLITS splits takes some of the offsets, and the first adds up their sums in order.

#include "../kernels-common/convolution/convolution.h"
#include "matrix_tile.h"

constexpr int LINES = SPLIT_THREADS / LINE_CHUNKS;
constexpr int ROW_FETCHES = BLOCK_ROWS / LINES, COLUMN_FETCHES = DIVIDE_UP(BLOCK_COLUMNS, LINES);
static_assert(INPUTS * sizeof(Element) % (TYPE == I8 ? 16 : SLICE_BYTES) == 0 && BLOCK_ROWS % LINES == 0,
              "the host's tiling");

// If no step spans two offsets, all lanes are at the same one, and the scalar unit can follow it.
constexpr bool WHOLE_STEPS = INPUTS % DEPTH == 0;

// A place in the reduction: at `channel` of the lowest offset that is left in `mask`.
struct Cursor {
    uint mask, channel;

    // Moves on by at most DEPTH elements.
    METHOD void advance(uint elements) {
        channel += elements;
        UNROLL for (int i = 0; i < DIVIDE_UP(DEPTH, INPUTS); i++) {
            const bool is_past = channel >= INPUTS;
            channel -= is_past ? INPUTS : 0, mask &= mask - is_past;
        }
    }
};

// The loader of pipeline.h for the offsets in one mask word. No load is under a branch, since the compiler could then
// not count those in flight, and would wait for them all.
struct Gatherer : RegisterLoader {
    const Element *features, *taps[COLUMN_FETCHES];
    const int* sources;
    uint pitch, first_offset, spare_bit;
    Cursor cursor;
    int next_sources[ROW_FETCHES];
    Chunk rows[SETS][ROW_FETCHES], columns[SETS][COLUMN_FETCHES];

    static METHOD uint chunk() { return THREAD % LINE_CHUNKS; }
    static METHOD uint line(int fetch) { return THREAD % SPLIT_THREADS / LINE_CHUNKS + fetch * LINES; }

    METHOD Gatherer(Stages& stages, Tile tile, const Element* input, const Element* weight, const int* sources,
                    uint pitch)
        : RegisterLoader{stages}, sources(sources + tile.first_slot), pitch(pitch) {
        const uint channel = WHOLE_STEPS ? chunk() * CHUNK : 0;
        features = input + tile.group * INPUTS + channel;
        UNROLL for (int i = 0; i < COLUMN_FETCHES; i++) {
            // Columns past the last are never stored, so they may repeat it.
            const uint column = min(tile.first_column + line(i), (uint)OUTPUTS - 1);
            taps[i] = weight + ((u64)tile.group * OUTPUTS + column) * OFFSETS * INPUTS + channel;
        }
    }

    // Turns to the offsets in `own`, which are among the tile's in `mask`.
    METHOD void begin(int word, uint mask, uint own) {
        first_offset = 32 * word, spare_bit = __builtin_ctz(mask), cursor = {own, 0};
        look_ahead(WHOLE_STEPS ? 0 : chunk() * CHUNK);
    }

    // Past the last offset the loads fall back on one of the tile's, since only those have sources.
    METHOD uint offset() const { return first_offset + (cursor.mask ? __builtin_ctz(cursor.mask) : spare_bit); }

    // A step's sources are read one step before its features.
    METHOD void look_ahead(uint elements) {
        cursor.advance(elements);
        const int* own = sources + (u64)offset() * pitch + line(0);
        UNROLL for (int i = 0; i < ROW_FETCHES; i++) next_sources[i] = own[i * LINES];
    }

    METHOD void start(uint, uint set) {
        const bool is_live = cursor.mask != 0;
        const Chunk *row_at[ROW_FETCHES], *column_at[COLUMN_FETCHES];
        UNROLL for (int i = 0; i < ROW_FETCHES; i++)
            row_at[i] = chunk_at(is_live && next_sources[i] >= 0,
                                 features + cursor.channel + (uint)next_sources[i] * INPUT_WIDTH);
        // A whole step that is past the end is never multiplied.
        UNROLL for (int i = 0; i < COLUMN_FETCHES; i++)
            column_at[i] = chunk_at(WHOLE_STEPS || is_live, taps[i] + ((u64)offset() * INPUTS + cursor.channel));
        // Loads end in order. These go first, so that the next step can start while this one is still on its way.
        look_ahead(DEPTH);
        keep_order();
        UNROLL for (int i = 0; i < ROW_FETCHES; i++) rows[set][i] = *row_at[i];
        UNROLL for (int i = 0; i < COLUMN_FETCHES; i++) columns[set][i] = *column_at[i];
    }

    METHOD void land(uint place, uint set) const {
        Chunk* stage = address(place);
        UNROLL for (int i = 0; i < ROW_FETCHES; i++) write_chunk(stage, line(i), chunk(), rows[set][i]);
        UNROLL for (int i = 0; i < COLUMN_FETCHES; i++)
            if (BLOCK_COLUMNS % LINES == 0 || line(i) < BLOCK_COLUMNS)
                write_chunk(stage + BLOCK_ROWS * LINE_CHUNKS, line(i), chunk(), columns[set][i]);
    }
};

struct SkippingWave : Wave {
    Cursor cursor = {};
    uint wanted = 0;

    // Turns to the offsets in `own`. `masks` are the tile's, for their word.
    METHOD void begin(const uint* masks, uint own) {
        cursor = {own, 0}, wanted = 0;
        UNROLL for (int i = 0; i < DIVIDE_UP(REGISTER_ROWS, 32); i++) wanted |= masks[first_row / 32 + i];
    }

    METHOD void finish() {
        const uint before = cursor.mask;
        cursor.advance(DEPTH);
        const uint ended = before ^ cursor.mask, begun = cursor.channel ? cursor.mask & (0u - cursor.mask) : 0;
        if ((WHOLE_STEPS ? before & (0u - before) : ended | begun) & wanted) Wave::finish();
    }
};

// The steps of the split that has the most offsets. All splits take as many, since they share their barriers.
DEVICE uint steps_of(uint mask, int word) {
    uint most = 0;
    UNROLL for (int split = 0; split < WAVE_SPLITS; split++)
        most = max(most, popcount(mask & offsets_of_split<WAVE_SPLITS>(split, word)));
    return DIVIDE_UP(most * INPUTS, DEPTH);
}

// Adds the other splits' sums to those of the first.
DEVICE void add_splits(Wave& wave, Stages* stages) {
    static_assert(WAVE_SPLITS == 1 || BLOCK_ROWS * BLOCK_COLUMNS * sizeof(Sum) <= sizeof(Stages), "the host's tiling");
    const auto staged = [&](uint split, int i) -> Sums& {
        return ((Sums*)&stages[split])[i * SPLIT_THREADS + THREAD % SPLIT_THREADS];
    };
    if (own_split() > 0)
        UNROLL for (int i = 0; i < DOWN * ACROSS; i++) staged(own_split(), i) = wave.sums[i / ACROSS][i % ACROSS];
    BARRIER();
    if (own_split() == 0)
        UNROLL for (int split = 1; split < WAVE_SPLITS; split++)
            UNROLL for (int i = 0; i < DOWN * ACROSS; i++) wave.sums[i / ACROSS][i % ACROSS] += staged(split, i);
}

MATRIX_KERNEL convolve(CONVOLVE_PARAMETERS) {
    SHARED Stages stages[WAVE_SPLITS];
    const Tile tile = own_tile();
    Gatherer gatherer(stages[own_split()], tile, has_duplicates(links) ? merged : input, weight, sources, pitch);
    SkippingWave wave;

    NO_UNROLL for (int word = 0; word < MASK_WORDS; word++) {
        const uint mask = tile_mask(masks, pitch, tile.first_slot, word);
        if (mask == 0) continue;
        const uint own = mask & offsets_of_split<WAVE_SPLITS>(own_split(), word);
        wave.begin(masks + (u64)word * (pitch / 32) + tile.first_slot / 32, own);
        gatherer.begin(word, mask, own);
        run_pipeline(gatherer, wave, steps_of(mask, word));
    }

    if (WAVE_SPLITS > 1) add_splits(wave, stages);
    if (own_split() > 0) return;
    UNROLL for (int i = 0; i < DOWN; i++) {
        const int target = target_of(order, rows, tile.first_slot + wave.row(i));
        wave.for_each_four(
            i, [&](uint column, const Sum* four) { store_four_results(CHAIN, target, tile, column, four); });
    }
}
