// The steps before and after a network: from a sensor's bytes to its input, and from its records to the caller's
// counts.
//
// A caller passes `given` rows, and may say in device memory that only the first `*live` of them count.

#include "../dialect/common.h"
#include "../dialect/element.h"

DEVICE uint live_rows(uint given, GLOBAL const uint* live) { return live ? min(given, *OPTIONAL(live)) : given; }

// Not every device has doubles. One that is too small for a normal float becomes zero.
DEVICE float float_of_double(u64 bits) {
    const uint sign = (uint)(bits >> 32) & 0x80000000u;
    const int exponent = (int)(bits >> 52 & 0x7FF) - 1023;
    const u64 one = (u64)1 << 52, fraction = bits & (one - 1);
    if (exponent < -126) return as_float(sign);
    if (exponent > 127) return as_float(sign | (exponent == 1024 && fraction ? 0x7FC00000u : 0x7F800000u));
    return (float)(one | fraction) * (1.0f / 4503599627370496.0f) * as_float(sign | (uint)(exponent + 127) << 23);
}

// `fields` has each column's offset, its size, and one of these kinds.
#define UNSIGNED_FIELD 0
#define SIGNED_FIELD 1
#define FLOAT_FIELD 2

// Fields are little-endian, and need not be aligned. Rows that do not count become NaN, which lies in no voxel.
KERNEL(THREADS) unpack_points(GLOBAL const Byte* bytes, uint given, GLOBAL const uint* live, uint stride,
                              GLOBAL const uint* fields, uint columns, u64 count, GLOBAL float* points) {
    const uint rows = live_rows(given, live);
    FOR_EACH(i, count) {
        const u64 row = divide_sizes(i, columns);
        GLOBAL const uint* field = fields + 3 * (i - row * columns);
        const uint size = field[1], kind = field[2], unused = 32 - 8 * min(size, 4u);
        float value = as_float(0x7FC00000u);
        if (row < rows) {
            u64 bits = 0;
            for (uint at = 0; at < size; at++) bits |= (u64)bytes[row * stride + field[0] + at] << 8 * at;
            if (kind == FLOAT_FIELD) value = size == 8 ? float_of_double(bits) : as_float((uint)bits);
            else value = kind == SIGNED_FIELD ? (float)((int)((uint)bits << unused) >> unused) : (float)(uint)bits;
        }
        points[i] = value;
    }
}

// `recipe` has one of these kinds for each channel, and then the column or the axis that it reads.
#define MEAN_FEATURE 0
#define OFFSET_FEATURE 1

KERNEL(THREADS) make_features(GLOBAL const float* means, uint columns, GLOBAL const int* counts, uint max_points,
                              GLOBAL const int* coords, uint axes, EXTENTS_PARAMETERS(const), float low0, float low1,
                              float low2, float low3, float size0, float size1, float size2, float size3,
                              GLOBAL const uint* recipe, uint channels, GLOBAL float* features) {
    const float low[4] = {low0, low1, low2, low3}, size[4] = {size0, size1, size2, size3};
    FOR_EACH(i, (u64)LIVE_ROWS * channels) {
        const u64 voxel = divide_sizes(i, channels), channel = i - voxel * channels;
        const uint kind = recipe[2 * channel], column = recipe[2 * channel + 1];
        const float mean = means[voxel * columns + column];
        if (kind == MEAN_FEATURE) features[i] = mean;
        else if (kind == OFFSET_FEATURE)
            features[i] =
                divide(mean - low[column], size[column]) - (float)coords[voxel * (1 + axes) + axes - column] - 0.5f;
        else features[i] = divide((float)counts[voxel], (float)max_points);
    }
}

// Takes down the input's rows, and whether the caller counts more than were given.
KERNEL(THREADS) count_rows(uint given, GLOBAL const uint* live, uint rows_at, uint excess_at, GLOBAL uint* records) {
    if (THREAD > 0) return;
    records[rows_at] = live_rows(given, live);
    records[excess_at] = live && *OPTIONAL(live) > given;
}

// Each rule is a place in `counts`, a place in `records`, and that record's bound. A count below `flags` says whether
// any of its records exceeds its bound, and any other is its one record up to the bound.
KERNEL(THREADS) summarize(GLOBAL const uint* records, GLOBAL const uint* rules, uint rule_count, uint flags, uint count,
                          GLOBAL uint* counts) {
    FOR_EACH(i, count) {
        uint value = 0;
        for (GLOBAL const uint* rule = rules; rule < rules + 3 * rule_count; rule += 3)
            if (rule[0] == i) value |= i < flags ? (uint)(records[rule[1]] > rule[2]) : min(records[rule[1]], rule[2]);
        counts[i] = value;
    }
}
