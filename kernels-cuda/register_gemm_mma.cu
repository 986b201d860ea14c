// Convolution of narrow 16-bit layers with mma.sync, from sm_75 on. INPUTS is a whole number of instructions.
//
// Each warp works alone on REGISTER_ROWS slots, with no shared memory and no barriers. It gathers rows straight
// into its operand registers, STAGES offsets at a time, and reads the weights through the L1 cache.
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

// Zeros, unless `present`. Features are read once, and must not push the weights out of the cache.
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

// `taps` points at the lane's words of this offset, in the tile's first output channel.
DEVICE void multiply(Sums<BANDS>& sums, const Words (&rows)[CHUNKS][OWN_ROWS], const Element* taps, uint columns) {
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++)
        UNROLL for (int group = 0; group < COLUMN_GROUPS; group++) {
            // Columns past the last are never stored, so any weights will do for them.
            const uint column = column_of(group, THREAD % 32 / 4);
            const uint channel = OUTPUTS % BLOCK_COLUMNS == 0 || column < columns ? column : 0;
            const Words b = *(const Words*)(taps + (u64)channel * OFFSETS * INPUTS + chunk * CHUNK);
            UNROLL for (int word = 0; word < WORDS; word += 2)
                UNROLL for (int band = 0; band < BANDS; band++) {
                    const Words &upper = rows[chunk][2 * band], &lower = rows[chunk][2 * band + 1];
                    mma(&sums[band][4 * group], {upper.at[word], lower.at[word], upper.at[word + 1], lower.at[word + 1]}, b.at[word], b.at[word + 1]);
                }
        }
}

KERNEL(THREADS) convolve(CONVOLVE_PARAMETERS) {
    const Tile tile = own_tile();
    const uint first_slot = tile.first_slot + THREAD / 32 * REGISTER_ROWS, own_slot = first_slot + THREAD % 32 / 4 * OWN_ROWS;
    const uint own_channel = THREAD % 4 * (CHUNK / 4);
    const Element* features = (has_duplicates(links) ? merged : input) + tile.group * INPUTS + own_channel;
    weight += ((u64)tile.group * OUTPUTS + tile.first_column) * OFFSETS * INPUTS + own_channel;
    int targets[OWN_ROWS];
    UNROLL for (int i = 0; i < OWN_ROWS; i++) targets[i] = target_of(order, rows, own_slot + i);

    Sums<BANDS> sums = {};
    _Pragma("unroll 1") for (int word = 0; word < MASK_WORDS; word++) {
        uint left = 0;
        UNROLL for (int i = 0; i < REGISTER_ROWS / 32; i++) left |= masks[(u64)word * (pitch / 32) + first_slot / 32 + i];
        // The shuffle tells the compiler that this is the same across a warp.
        left = __shfl_sync(~0u, left, 0);

        // A batch's sources are read while the batch before it is gathered.
        Sources next[STAGES];
        const auto read_sources = [&](uint mask) {
            UNROLL for (int stage = 0; stage < STAGES; stage++, mask &= mask - 1) {
                UNROLL for (int& row : next[stage].at) row = -1;
                if (mask) next[stage] = *(const Sources*)(sources + (u64)(word * 32 + lowest_bit(mask)) * pitch + own_slot);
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
                if (batch) multiply(sums, gathered[stage], weight + (word * 32 + lowest_bit(batch)) * INPUTS, OUTPUTS - tile.first_column);
        }
    }

    UNROLL for (int i = 0; i < OWN_ROWS; i++)
        UNROLL for (int group = 0; group < COLUMN_GROUPS; group += 2) {
            const Sum* pair = &sums[i / 2][4 * group + i % 2 * 2];
            const Sum four[4] = {pair[0], pair[1], pair[4], pair[5]};
            store_four_results(CHAIN, targets[i], tile, column_of(group, THREAD % 4 * 2), four);
        }
}
