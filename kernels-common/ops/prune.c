// Decides which rows a pruning keeps. Each row has one score of TYPE.

#include "../dialect/common.h"
#include "../dialect/element.h"

// A row beyond the live ones gets no flag.
KERNEL(THREADS) flag_rows(GLOBAL const Element* scores, float threshold, EXTENTS_PARAMETERS(const),
                          GLOBAL uint* flags) {
    const uint rows = LIVE_ROWS;
    FOR_EACH(row, most_rows)
        flags[row] = row < rows && (TYPE == I32 ? scores[row] != 0 : widen(scores[row]) > threshold);
}
