// Pooling through a map in row order, with one thread for each output element.

#include "../dialect/element.h"
#include "../sites/links.h"
#include "pool.h"

KERNEL(THREADS) pool(uint mode, GLOBAL const Element* input, uint columns, GLOBAL const int* sources, uint offsets,
                     uint pitch, u64 count, GLOBAL Element* output) {
    FOR_EACH(i, count) {
        float combined = neutral(mode);
        uint found = 0;
        for (uint offset = 0; offset < offsets; offset++) {
            const int source = sources[(u64)offset * pitch + i / columns];
            if (source >= 0)
                combined = combine(mode, combined, widen(input[(u64)source * columns + i % columns])), found++;
        }
        output[i] = narrow(conclude(mode, combined, found));
    }
}

KERNEL(THREADS) count_sources(GLOBAL const int* sources, uint offsets, uint pitch, uint rows, GLOBAL uint* counts) {
    FOR_EACH(row, rows) {
        uint found = 0;
        for (uint offset = 0; offset < offsets; offset++) found += sources[(u64)offset * pitch + row] >= 0;
        counts[row] = found;
    }
}

// `readers` is the backward map. Only averages need `counts`. `centre` is `offsets` if there is none.
KERNEL(THREADS) pool_gradient(uint mode, GLOBAL const Element* input, GLOBAL const Element* pooled,
                              GLOBAL const Element* upstream, GLOBAL const uint* counts, uint columns,
                              GLOBAL const int* readers, uint offsets, uint pitch, uint centre,
                              GLOBAL const int* input_links, GLOBAL const int* output_links, u64 count,
                              GLOBAL Element* gradient) {
    FOR_EACH(i, count) {
        const int row = (int)(i / columns);
        const bool lowest = is_lowest(input_links, row);
        float sum = 0.0f;
        for (uint offset = 0; offset < offsets; offset++) {
            int reader = lowest || offset == centre ? readers[(u64)offset * pitch + row] : -1;
            for (; reader >= 0; reader = offset == centre ? -1 : next_duplicate(output_links, reader)) {
                const u64 at = (u64)reader * columns + i % columns;
                if (mode == POOL_AVERAGE) sum += divide(widen(upstream[at]), (float)counts[reader]);
                else if (mode == POOL_SUM || widen(input[i]) == widen(pooled[at])) sum += widen(upstream[at]);
            }
        }
        gradient[i] = narrow(sum);
    }
}
