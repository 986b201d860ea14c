// Adds up the rows of several sparse tensors on the sites of their union. WIDTH, which is 1 or 4, divides the channels.
//
// A launch takes two parts, and starts from the `f32` sums of the earlier ones, if there are any. It writes
// OUTPUT_TYPE.

#include "../dialect/element.h"
#include "../sites/links.h"

// `lowest` has the part's lowest row at each site of the union, or -1. It is null if there is no such part.
#define PART_PARAMETERS(part) \
    GLOBAL const Element* RESTRICT input##part, GLOBAL const int* RESTRICT lowest##part, GLOBAL const int *links##part

// Adds all of a part's rows at one site, in ascending order.
DEVICE void add_part(PART_PARAMETERS(), uint target, uint channels, uint channel, float* sums) {
    for (int row = lowest ? OPTIONAL(lowest)[target] : -1; row >= 0; row = next_duplicate(links, row)) {
        float terms[4];
        fetch_as(TYPE, WIDTH, true, (GLOBAL const Byte*)(input + (u64)row * channels + channel), terms);
        UNROLL for (int i = 0; i < WIDTH; i++) sums[i] += terms[i];
    }
}

KERNEL(THREADS) add_parts(PART_PARAMETERS(0), PART_PARAMETERS(1), GLOBAL const float* RESTRICT earlier,
                          EXTENTS_PARAMETERS(const), uint channels, GLOBAL Byte* RESTRICT output) {
    const u64 count = (u64)LIVE_ROWS * channels / WIDTH;
    FOR_EACH(i, count) {
        const u64 at = i * WIDTH;
        const uint target = (uint)divide_sizes(at, channels), channel = (uint)(at - (u64)target * channels);
        float sums[4];
        fetch_as(F32, WIDTH, earlier != 0, (GLOBAL const Byte*)(earlier + at), sums);
        add_part(input0, lowest0, links0, target, channels, channel, sums);
        add_part(input1, lowest1, links1, target, channels, channel, sums);
        store_as(OUTPUT_TYPE, WIDTH, sums, output + at * size_of(OUTPUT_TYPE));
    }
}
