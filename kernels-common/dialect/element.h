// Storage of the type that TYPE names, and of others. A function's `type` is always a constant.

#pragma once

#include "dialect.h"

// The types. None is zero, which is what the preprocessor makes of a macro that was never set.
#define F32 1
#define F16 2
#define BF16 3
#define I8 4
#define I32 5

// An element is held as its bits, so that copying never changes one. A `Sum` adds up products of elements.
#if TYPE == F32 || TYPE == I32
typedef uint Element;
#elif TYPE == I8
typedef unsigned char Element;
#elif TYPE == F16 || TYPE == BF16
typedef ushort Element;
#else
#error "TYPE must be F32, F16, BF16, I8 or I32"
#endif

#if TYPE == I8
typedef int Sum;
#else
typedef float Sum;
#endif

// An element of any type.
typedef unsigned char Byte;
typedef struct __attribute__((aligned(4 * sizeof(Element)))) {
    Element at[4];
} FourElements;

DEVICE uint size_of(int type) { return type == I8 ? 1 : type == F16 || type == BF16 ? 2 : 4; }

DEVICE float bfloat_to_float(ushort bits) { return as_float((uint)bits << 16); }

DEVICE ushort float_to_bfloat(float value) {
    const uint bits = as_uint(value);
    return (ushort)(value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

// Four floats as saturated bytes, with zero for NaN. A prelude may have an instruction for it.
#ifndef floats_to_bytes
DEVICE uint float_to_byte(float value) {
    const float kept = value >= -128.0f ? (value > 127.0f ? 127.0f : value) : (value < 0.0f ? -128.0f : 0.0f);
    // The sum's last bit is worth one, so the addition rounds to the nearest even integer.
    return as_uint(kept + 12582912.0f) & 0xFF;
}

DEVICE uint floats_to_bytes(float a, float b, float c, float d) {
    return float_to_byte(a) | float_to_byte(b) << 8 | float_to_byte(c) << 16 | float_to_byte(d) << 24;
}
#endif

// Bits above the type's own are ignored.
DEVICE float widen_as(int type, uint bits) {
    if (type == F16) return half_to_float((ushort)bits);
    if (type == BF16) return bfloat_to_float((ushort)bits);
    // A byte goes into the mantissa of 2^23, raised by 128, because GPUs convert bytes slowly.
    if (type == I8) return as_float(0x4B000080 ^ (bits & 0xFF)) - 8388736.0f;
    return type == I32 ? (float)(int)bits : as_float(bits);
}

DEVICE uint narrow_as(int type, float value) {
    if (type == F16) return float_to_half(value);
    if (type == BF16) return float_to_bfloat(value);
    return type == I8 ? floats_to_bytes(value, 0.0f, 0.0f, 0.0f) : as_uint(value);
}

DEVICE float widen(Element bits) { return widen_as(TYPE, bits); }
DEVICE Element narrow(float value) { return (Element)narrow_as(TYPE, value); }

// Reads one element or four, which are aligned to their joint size, or else zeros. Only the load is
// conditional, which keeps the code small.
DEVICE void fetch_as(int type, int count, bool present, GLOBAL const Byte* from, float* to) {
    uint4 bits;
    bits.x = bits.y = bits.z = bits.w = 0;
    const uint size = size_of(type), bytes = count * size;
    if (present) {
        if (bytes == 1) bits.x = *from;
        if (bytes == 2) bits.x = *(GLOBAL const ushort*)from;
        if (bytes == 4) bits.x = *(GLOBAL const uint*)from;
        if (bytes == 8) {
            const uint2 two = *(GLOBAL const uint2*)from;
            bits.x = two.x, bits.y = two.y;
        }
        if (bytes == 16) bits = *(GLOBAL const uint4*)from;
    }
    to[0] = widen_as(type, bits.x);
    if (count == 1) return;
    to[1] = widen_as(type, size == 4 ? bits.y : bits.x >> 8 * size);
    to[2] = widen_as(type, size == 4 ? bits.z : size == 2 ? bits.y : bits.x >> 16);
    to[3] = widen_as(type, size == 4 ? bits.w : size == 2 ? bits.y >> 16 : bits.x >> 24);
}

// Rounds and writes one element or four.
DEVICE void store_as(int type, int count, const float* from, GLOBAL Byte* to) {
    const uint size = size_of(type);
    if (count == 1) {
        const uint bits = narrow_as(type, from[0]);
        if (size == 1) *to = (Byte)bits;
        if (size == 2) *(GLOBAL ushort*)to = (ushort)bits;
        if (size == 4) *(GLOBAL uint*)to = bits;
    } else if (size == 1) {
        *(GLOBAL uint*)to = floats_to_bytes(from[0], from[1], from[2], from[3]);
    } else if (size == 2) {
        uint2 pairs;
        pairs.x = narrow_as(type, from[0]) | narrow_as(type, from[1]) << 16;
        pairs.y = narrow_as(type, from[2]) | narrow_as(type, from[3]) << 16;
        *(GLOBAL uint2*)to = pairs;
    } else {
        float4 four;
        four.x = from[0], four.y = from[1], four.z = from[2], four.w = from[3];
        *(GLOBAL float4*)to = four;
    }
}

DEVICE void fetch_four(bool present, GLOBAL const Element* from, float* to) {
    fetch_as(TYPE, 4, present, (GLOBAL const Byte*)from, to);
}
DEVICE void load_four(GLOBAL const Element* from, float* to) { fetch_four(true, from, to); }
DEVICE void store_four(const float* from, GLOBAL Element* to) { store_as(TYPE, 4, from, (GLOBAL Byte*)to); }
