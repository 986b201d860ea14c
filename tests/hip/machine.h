// What the stand-in's runtime and the kernels that it builds know of each other.

#pragma once

// The generations of matrix instructions, as bits.
enum Family : unsigned { NO_FAMILY = 0, GFX908 = 1, GFX90A = 2, GFX942 = 4, GFX950 = 8, GFX11 = 16, GFX12 = 32 };

enum class Type { f32, f16, bf16, i8 };

// One lane's part in a 16x16 matrix instruction.
struct Operands {
    unsigned families;  // those that have the instruction
    Type type;
    unsigned depth;
    const void *a, *b;
    void* sums;
};

struct Machine {
    unsigned thread, group, groups;
    void (*barrier)();
    void (*multiply)(const Operands&);
};

// A built program exports one of these for each kernel, named `NAME_entry`.
struct Entry {
    void (*run)(const Machine*, void** arguments);
    const unsigned char* argument_sizes;  // ended by 0
    unsigned most_threads;
    char *lds, *lds_end;
};
