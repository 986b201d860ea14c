// Moving sites, and putting matrices of TYPE one after another.

#include "../dialect/common.h"
#include "../dialect/element.h"

// On a tape the result has `room` rows, and gets its true number in records[own].
#define ROOM_PARAMETERS uint room, GLOBAL uint *records, uint own

// For each axis of the result: the column of the old position, its factor and its term.
#define AXIS_PARAMETERS(i) uint column##i, uint scale##i, uint shift##i

KERNEL(THREADS) move_coords(GLOBAL const uint* RESTRICT old, uint old_width, EXTENTS_PARAMETERS(const),
                            AXIS_PARAMETERS(0), AXIS_PARAMETERS(1), AXIS_PARAMETERS(2), AXIS_PARAMETERS(3),
                            ROOM_PARAMETERS, uint width, GLOBAL uint* RESTRICT coords) {
    const uint columns[5] = {0, column0, column1, column2, column3};
    const uint scales[5] = {1, scale0, scale1, scale2, scale3}, shifts[5] = {0, shift0, shift1, shift2, shift3};
    const uint rows = LIVE_ROWS;
    if (records && GROUP == 0 && THREAD == 0) records[own] = rows;
    FOR_EACH(row, min(rows, room)) {
        UNROLL for (uint i = 0; i < 5; i++)
            if (i < width) coords[row * width + i] = old[row * old_width + columns[i]] * scales[i] + shifts[i];
    }
}

// Appends one part. ends[part] gets the row at which the next one starts, and the parts are launched in order.
KERNEL(THREADS) append_rows(GLOBAL const Element* RESTRICT input, EXTENTS_PARAMETERS(const), uint columns, uint part,
                            GLOBAL uint* ends, ROOM_PARAMETERS, GLOBAL Element* RESTRICT output) {
    const uint start = part ? ends[part - 1] : 0, end = start + LIVE_ROWS;
    if (GROUP == 0 && THREAD == 0) {
        ends[part] = end;
        if (records) records[own] = end;
    }
    const u64 count = (u64)(min(end, room) - min(start, room)) * columns;
    FOR_EACH(i, count) output[(u64)start * columns + i] = input[i];
}
