// Applies a chain to a tensor of TYPE that is aligned to 16 bytes. WIDTH, which is 1 or 4, divides the channels.

#include "../dialect/chain.h"

KERNEL(THREADS) apply(GLOBAL const Byte* RESTRICT input, u64 count, u64 channels, CHAIN_PARAMETERS) {
    FOR_EACH(i, count / WIDTH) {
        const u64 at = i * WIDTH;
        float values[4];
        fetch_as(TYPE, WIDTH, true, input + at * sizeof(Element), values);
        finish_chain(CHAIN, at, (uint)(at % channels), WIDTH, values);
    }
}

#ifdef UPSTREAM_TYPE
// Writes the gradient of the input, as OUTPUT_TYPE.
KERNEL(THREADS) apply_gradient(GLOBAL const Byte* RESTRICT input, GLOBAL const Byte* RESTRICT upstream, u64 count,
                               u64 channels, CHAIN_PARAMETERS) {
    FOR_EACH(i, count / WIDTH) {
        const u64 at = i * WIDTH;
        float values[4], gradients[4];
        fetch_as(TYPE, WIDTH, true, input + at * sizeof(Element), values);
        fetch_as(UPSTREAM_TYPE, WIDTH, true, upstream + at * size_of(UPSTREAM_TYPE), gradients);
        pass_back(CHAIN, true, at, (uint)(at % channels), WIDTH, values, gradients);
        store_as(OUTPUT_TYPE, WIDTH, gradients, output + at * size_of(OUTPUT_TYPE));
    }
}
#endif
