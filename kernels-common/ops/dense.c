// Moves features between their rows and a dense tensor, with one thread for each element of a row.

#include "../dialect/element.h"
#include "../sites/links.h"
#include "../sites/site.h"

// The strides are the dense tensor's, from one sample, one cell on each axis, and one channel to the next.
#define DENSE_PARAMETERS \
    GLOBAL const int *coords, GLOBAL const int *links, GRID_PARAMETERS, u64 of_sample, u64 of_0, u64 of_1, u64 of_2, \
        u64 of_3, u64 of_channel, uint columns, EXTENTS_PARAMETERS(const)
#define STRIDES(name) const u64 name[6] = {of_sample, of_0, of_1, of_2, of_3, of_channel}

// Where element `i` of the rows lies in the dense tensor, or NO_CELL if its row is left out.
DEVICE u64 dense_position(GLOBAL const int* coords, GLOBAL const int* links, const uint* grid, const u64* strides,
                          uint columns, u64 i) {
    const uint row = (uint)divide_sizes(i, columns);
    const Site site = load_site(coords, row);
    if (!is_inside(site, grid) || !is_lowest(links, (int)row)) return NO_CELL;
    u64 at = (i - (u64)row * columns) * strides[5];
    UNROLL for (int axis = 0; axis <= AXES; axis++) at += (uint)site.at[axis] * strides[axis];
    return at;
}

// `dense` is zero at first.
KERNEL(THREADS) densify(DENSE_PARAMETERS, GLOBAL const Element* input, GLOBAL Element* dense) {
    GRID(grid);
    STRIDES(strides);
    FOR_EACH(i, (u64)LIVE_ROWS * columns) {
        const u64 at = dense_position(coords, links, grid, strides, columns, i);
        if (at != NO_CELL) dense[at] = input[i];
    }
}

KERNEL(THREADS) densify_gradient(DENSE_PARAMETERS, GLOBAL Element* gradient, GLOBAL const Element* dense) {
    GRID(grid);
    STRIDES(strides);
    FOR_EACH(i, (u64)LIVE_ROWS * columns) {
        const u64 at = dense_position(coords, links, grid, strides, columns, i);
        gradient[i] = at != NO_CELL ? dense[at] : 0;
    }
}
