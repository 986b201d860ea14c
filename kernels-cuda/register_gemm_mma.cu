// Convolution of narrow 16-bit layers with mma.sync, from sm_75 on. INPUTS is a whole number of instructions.
//
// A work-group stays on its compute unit, and keeps its part of the weight in shared memory. Each warp then works
// alone, on one run of REGISTER_ROWS slots after another. It gathers rows straight into its operand registers,
// STAGES offsets at a time.
//
// A product does not care in which order its rows, columns and reduction come. So each lane takes neighbouring
// slots, neighbouring input channels and neighbouring output channels, and every access is a wide one.

constexpr int BANDS = REGISTER_ROWS / 16, OWN_ROWS = 2 * BANDS, COLUMN_GROUPS = REGISTER_COLUMNS / 8;

// Four lanes read a chunk of a row together. Two of a lane's words feed one instruction.
constexpr int CHUNK = INPUTS % 32 == 0 ? 32 : 16, CHUNKS = INPUTS / CHUNK, WORDS = CHUNK / 8;

struct alignas(4 * WORDS) Words {
    uint at[WORDS];
};

struct alignas(16) Sources {
    int at[OWN_ROWS];
};

// Zeros, unless `present`. Features are read once.
DEVICE Words gather(const void* from, bool present) {
    Words words = {};
    if (!present) return words;
    if constexpr (WORDS == 4) {
        asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
            : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[WORDS - 2]), "=r"(words.at[WORDS - 1]) : "l"(from));
    } else {
        asm("ld.global.nc.L1::no_allocate.v2.u32 {%0, %1}, [%2];" : "=r"(words.at[0]), "=r"(words.at[1]) : "l"(from));
    }
    return words;
}

// The column of the tile that an instruction's column stands for. Lane l ends up with runs of four from l % 4 * 4.
DEVICE uint column_of(int group, uint column) { return group / 2 * 16 + column / 2 * 4 + group % 2 * 2 + column % 2; }

// The weight as the lanes read it.
using Taps = Words[CHUNKS][COLUMN_GROUPS][32];

DEVICE void keep_weight(const Element* weight, Tile tile) {
    constexpr uint EACH = CHUNKS * COLUMN_GROUPS * 32;
    _Pragma("unroll 8") for (uint i = THREAD; i < OFFSETS * EACH; i += THREADS) {
        // Columns past the last are never stored, so any weights will do for them.
        const uint column = min(tile.first_column + column_of(i / 32 % COLUMN_GROUPS, i % 32 / 4), OUTPUTS - 1u);
        const uint channel = i / 32 / COLUMN_GROUPS % CHUNKS * CHUNK + i % 4 * (CHUNK / 4);
        ((Words*)shared_memory)[i] = *(const Words*)(weight + (((u64)tile.group * OUTPUTS + column) * OFFSETS + i / EACH) * INPUTS + channel);
    }
}

DEVICE void multiply(Sums<BANDS>& sums, const Words (&rows)[CHUNKS][OWN_ROWS], uint offset) {
    const Taps& taps = ((const Taps*)shared_memory)[offset];
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++)
        UNROLL for (int group = 0; group < COLUMN_GROUPS; group++) {
            const Words b = taps[chunk][group][THREAD % 32];
            UNROLL for (int word = 0; word < WORDS; word += 2)
                UNROLL for (int band = 0; band < BANDS; band++) {
                    const Words &upper = rows[chunk][2 * band], &lower = rows[chunk][2 * band + 1];
                    mma(&sums[band][4 * group], {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]}, b.at[word], b.at[word + 1]);
                }
        }
}

// Adds the products of the offsets in one mask word. `sources` points at the lane's slots in the word's first.
DEVICE void reduce(Sums<BANDS>& sums, const Element* features, const int* sources, uint pitch, int word, uint left) {
    // A batch's sources are read while the batch before it is gathered.
    Sources next[STAGES];
    const auto read_sources = [&](uint mask) {
        UNROLL for (int stage = 0; stage < STAGES; stage++, mask &= mask - 1) {
            UNROLL for (int& row : next[stage].at) row = -1;
            if (mask) next[stage] = *(const Sources*)(sources + (u64)lowest_bit(mask) * pitch);
        }
    };
    read_sources(left);
    _Pragma("unroll 1") while (left) {
        Words gathered[STAGES][CHUNKS][OWN_ROWS];
        uint batch = left;
        UNROLL for (int stage = 0; stage < STAGES; stage++, left &= left - 1)
            UNROLL for (int i = 0; i < OWN_ROWS; i++) {
                const char* row = advanced<INPUT_WIDTH * sizeof(Element)>(features, next[stage].at[i]);
                UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++)
                    gathered[stage][chunk][i] = gather(row + chunk * CHUNK * sizeof(Element), next[stage].at[i] >= 0);
            }
        read_sources(left);
        UNROLL for (int stage = 0; stage < STAGES; stage++, batch &= batch - 1)
            if (batch) multiply(sums, gathered[stage], word * 32 + lowest_bit(batch));
    }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void convolve(CONVOLVE_PARAMETERS) {
    static_assert(REGISTER_ROWS == 32, "a warp's slots have one mask");
    const Tile tile = own_tile();
    const Element* features = (has_duplicates(links) ? merged : input) + tile.group * INPUTS + THREAD % 4 * (CHUNK / 4);
    keep_weight(weight, tile);
    BARRIER();

    // Sorted runs grow lighter, so they are dealt across the work-groups, forwards and backwards in turn. The
    // shuffles tell the compiler what is the same across a warp.
    const uint groups = GROUP_COUNT / (GROUPS * COLUMN_TILES), warps = groups * (THREADS / 32);
    const uint warp = __shfl_sync(~0u, THREAD / 32, 0) * groups + tile.first_slot / BLOCK_ROWS;
    _Pragma("unroll 1") for (uint round = 0;; round++) {
        const uint run = round * warps + (round % 2 ? warps - 1 - warp : warp), own_slot = run * 32 + THREAD % 32 / 4 * OWN_ROWS;
        if (run >= DIVIDE_UP(rows, 32)) return;
        int targets[OWN_ROWS];
        UNROLL for (int i = 0; i < OWN_ROWS; i++) targets[i] = target_of(order, rows, own_slot + i);
        Sums<BANDS> sums = {};
        _Pragma("unroll 1") for (int word = 0; word < MASK_WORDS; word++) {
            const uint mask = __shfl_sync(~0u, masks[(u64)word * (pitch / 32) + run], 0);
            reduce(sums, features, sources + (u64)word * 32 * pitch + own_slot, pitch, word, mask);
        }
        UNROLL for (int i = 0; i < OWN_ROWS; i++)
            UNROLL for (int group = 0; group < COLUMN_GROUPS; group += 2) {
                const Sum* pair = &sums[i / 2][4 * group + i % 2 * 2];
                const Sum four[4] = {pair[0], pair[1], pair[4], pair[5]};
                store_four_results(CHAIN, targets[i], tile, column_of(group, THREAD % 4 * 2), four);
            }
    }
}
