// What goes before and after a BLAS library's products, for one band of `rows` targets from `first_row`.
//
//   gathered  [slot][input channels]: the source row of each pair
//   products  [slot][channels], in floats
//   slots     [offset][rows]: 1 + the slot of a target's pair, or 0 if it has none
//
// The host sets the macros of chain.h.

#include "../dialect/chain.h"

// Fills `height` slots, from `first_slot`, for each offset from `first_offset`, with zeros past its last pair. The
// band's pairs are those of the blocks from `first_block` to `end_block`. A row has `chunks` of 16 bytes.
KERNEL(THREADS) gather_pairs(GLOBAL const uint4* RESTRICT input, uint chunks, GLOBAL const int2* RESTRICT pairs,
                             GLOBAL const uint* RESTRICT starts, uint stride, uint first_block, uint end_block,
                             uint first_row, uint rows, uint first_offset, uint height, uint first_slot, uint count,
                             GLOBAL uint* RESTRICT slots, GLOBAL uint4* RESTRICT gathered) {
    FOR_EACH(i, count) {
        const uint slot = (uint)i / chunks, chunk = (uint)i % chunks, offset = first_offset + slot / height;
        const uint at = starts[offset * stride + first_block] + slot % height;
        uint4 bits;
        bits.x = bits.y = bits.z = bits.w = 0;
        if (at < starts[offset * stride + end_block]) {
            const int2 pair = pairs[at];
            bits = input[(u64)pair.x * chunks + chunk];
            if (chunk == 0) slots[(u64)offset * rows + (pair.y - first_row)] = 1 + first_slot + slot;
        }
        gathered[(u64)first_slot * chunks + i] = bits;
    }
}

// Each target fetches its own products and adds them in the order of the offsets, so the scatter needs no atomics.
// `channels` is a multiple of 4.
KERNEL(THREADS) sum_products(GLOBAL const float4* RESTRICT products, GLOBAL const uint* RESTRICT slots, uint offsets,
                             uint first_row, uint rows, uint channels, uint count, CHAIN_PARAMETERS) {
    const uint fours = channels / 4;
    FOR_EACH(i, count) {
        const uint row = (uint)i / fours, four = (uint)i % fours;
        float sums[4] = {0.0f};
        UNROLL_BY_4 for (uint offset = 0; offset < offsets; offset++) {
            const uint slot = slots[(u64)offset * rows + row];
            float4 terms;
            terms.x = terms.y = terms.z = terms.w = 0.0f;
            if (slot != 0) terms = products[(u64)(slot - 1) * fours + four];
            sums[0] += terms.x, sums[1] += terms.y, sums[2] += terms.z, sums[3] += terms.w;
        }
        finish_chain(CHAIN, (u64)(first_row + row) * channels + 4 * four, 4 * four, 4, sums);
    }
}
