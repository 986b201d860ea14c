// Hashes pieces of device memory, one for each work-group. A piece may have any alignment.

typedef struct {
    u64 address;
    u64 bytes;
} Piece;

typedef struct {
    u64 hash;
} Hash;

// SplitMix64's finaliser. It is a bijection, so a change to one word always changes its thread's hash.
DEVICE u64 absorb(u64 hash, u64 word) {
    hash ^= word;
    hash = (hash ^ (hash >> 30)) * 0xBF58476D1CE4E5B9ull;
    hash = (hash ^ (hash >> 27)) * 0x94D049BB133111EBull;
    return hash ^ (hash >> 31);
}

KERNEL(THREADS) hash_pieces(const GLOBAL Piece* pieces, GLOBAL Hash* hashes) {
    SHARED u64 sums[THREADS];
    const Piece piece = pieces[GROUP];
    const uint vectors = piece.address % 16 == 0 ? piece.bytes / 16 : 0;

    u64 hash = absorb(0x9E3779B97F4A7C15ull, THREAD);
    _Pragma("unroll 4") for (uint at = THREAD; at < vectors; at += THREADS) {
        const uint4 words = ((const GLOBAL uint4*)piece.address)[at];
        hash = absorb(absorb(hash, (u64)words.x << 32 | words.y), (u64)words.z << 32 | words.w);
    }
    for (uint at = 16 * vectors + THREAD; at < piece.bytes; at += THREADS) {
        hash = absorb(hash, ((const GLOBAL unsigned char*)piece.address)[at]);
    }

    sums[THREAD] = hash;
    for (uint distance = THREADS / 2; distance > 0; distance /= 2) {
        BARRIER();
        if (THREAD < distance) sums[THREAD] += sums[THREAD + distance];
    }
    if (THREAD == 0) hashes[GROUP].hash = sums[0];
}
