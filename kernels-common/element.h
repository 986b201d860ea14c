// Storage of the float type that TYPE names. Arithmetic is always in float.

#define F32 0
#define F16 1
#define BF16 2

DEVICE float bfloat_to_float(ushort bits) { return as_float((uint)bits << 16); }

DEVICE ushort float_to_bfloat(float value) {
    const uint bits = as_uint(value);
    return (ushort)(value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// An element is held as its bits, so that copying never changes one.
#if TYPE == F32
typedef uint Element;
#define widen as_float
#define narrow as_uint
#elif TYPE == F16
typedef ushort Element;
#define widen half_to_float
#define narrow float_to_half
#else
typedef ushort Element;
#define widen bfloat_to_float
#define narrow float_to_bfloat
#endif

// Reads four elements that are aligned to their joint size.
DEVICE void load_four(GLOBAL const Element* from, float* to) {
#if TYPE == F32
    const float4 four = *(GLOBAL const float4*)from;
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
#else
    const uint2 pairs = *(GLOBAL const uint2*)from;
    to[0] = widen((ushort)pairs.x), to[1] = widen((ushort)(pairs.x >> 16));
    to[2] = widen((ushort)pairs.y), to[3] = widen((ushort)(pairs.y >> 16));
#endif
}

DEVICE void store_four(const float* from, GLOBAL Element* to) {
#if TYPE == F32
    float4 four;
    four.x = from[0], four.y = from[1], four.z = from[2], four.w = from[3];
    *(GLOBAL float4*)to = four;
#else
    uint2 pairs;
    pairs.x = narrow(from[0]) | (uint)narrow(from[1]) << 16;
    pairs.y = narrow(from[2]) | (uint)narrow(from[3]) << 16;
    *(GLOBAL uint2*)to = pairs;
#endif
}
