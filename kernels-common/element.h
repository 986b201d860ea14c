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

// Four elements that are aligned to their joint size.
#if TYPE == F32
typedef float4 Four;
#else
typedef uint2 Four;
#endif

DEVICE Four zero_four(void) {
    Four four;
    four.x = four.y = 0;
#if TYPE == F32
    four.z = four.w = 0;
#endif
    return four;
}

DEVICE void widen_four(Four four, float* to) {
#if TYPE == F32
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
#else
    to[0] = widen((ushort)four.x), to[1] = widen((ushort)(four.x >> 16));
    to[2] = widen((ushort)four.y), to[3] = widen((ushort)(four.y >> 16));
#endif
}

DEVICE void load_four(GLOBAL const Element* from, float* to) { widen_four(*(GLOBAL const Four*)from, to); }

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
