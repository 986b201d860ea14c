// Applies a chain to a tensor of TYPE that is aligned to 16 bytes. WIDTH, which is 1 or 4, divides the channels.

KERNEL(THREADS) apply(GLOBAL const Byte* RESTRICT input, u64 count, u64 channels, CHAIN_PARAMETERS) {
    FOR_EACH(i, count / WIDTH) {
        const u64 at = i * WIDTH;
        float values[4];
        fetch_as(TYPE, WIDTH, true, input + at * sizeof(Element), values);
        finish_chain(CHAIN, at, (uint)(at % channels), WIDTH, values);
    }
}
