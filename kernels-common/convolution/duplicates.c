// What an input gradient needs when sites repeat. With no duplicates, each kernel returns at once.
//
// All the output rows at one site read the same inputs, so their gradients are summed into the lowest, which
// is the one that the backward map finds. That is right for every input row that is alone at its site. The
// others are computed again afterwards: only the lowest of them was ever read, but for the centre offset.

#include "../dialect/element.h"
#include "../sites/links.h"

KERNEL(THREADS) merge_duplicates(GLOBAL const Element* upstream, GLOBAL const int* links, uint columns,
                                 EXTENTS_PARAMETERS(const), GLOBAL Element* merged) {
    if (!has_duplicates(links)) return;
    const uint rows = LIVE_ROWS;
    FOR_EACH(i, (u64)rows * columns) {
        const int row = (int)(i / columns);
        float sum = widen(upstream[i]);
        if (is_lowest(links, row))
            for (int other = links[NEXT(row)]; other >= 0; other = links[NEXT(other)])
                sum += widen(upstream[(u64)other * columns + i % columns]);
        merged[i] = narrow(sum);
    }
}

// `sources`, `order` and `masks` are the backward map's tiles, `links` those of its targets, and `weight` is as
// `arrange_weight` left it. `centre` is `offsets` unless the layer is submanifold. `addend` may be null.
KERNEL(THREADS) redo_duplicates(GLOBAL const Element* upstream, GLOBAL const Element* merged, GLOBAL const int* links,
                                GLOBAL const Element* weight, uint groups, uint outputs, uint offsets, uint inputs,
                                uint centre, uint padded, GLOBAL const int* sources, GLOBAL const int* order,
                                GLOBAL const uint* masks, EXTENTS_PARAMETERS(const), uint pitch,
                                GLOBAL const Element* addend, GLOBAL Element* gradient) {
    if (!has_duplicates(links)) return;
    const uint rows = LIVE_ROWS, columns = groups * inputs;
    FOR_EACH(i, (u64)rows * columns) {
        const uint slot = (uint)(i / columns), column = (uint)(i % columns);
        const int row = order ? OPTIONAL(order)[slot] : (int)slot;
        const bool lowest = is_lowest(links, row);
        if (lowest && (centre == offsets || links[NEXT(row)] < 0)) continue;
        const u64 first_output = column / inputs * outputs;
        float sum = 0.0f;
        for (uint offset = 0; offset < offsets; offset++) {
            const bool used = masks[(u64)(offset / 32) * (pitch / 32) + slot / 32] >> offset % 32 & 1;
            const int source = used ? sources[(u64)offset * pitch + slot] : -1;
            if (source < 0 || !(lowest || offset == centre)) continue;
            GLOBAL const Element* from = (offset == centre ? upstream : merged) + (u64)source * groups * outputs;
            GLOBAL const Element* taps = weight + ((u64)column * offsets + offset) * padded;
            for (uint output = 0; output < outputs; output++)
                sum = fma(widen(from[first_output + output]), widen(taps[output]), sum);
        }
        const u64 at = (u64)row * columns + column;
        gradient[at] = narrow(addend ? sum + widen(OPTIONAL(addend)[at]) : sum);
    }
}
