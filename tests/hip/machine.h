// What the stand-in's runtime and the kernels that it builds know of each other.

#pragma once

enum class Family { none, mfma, wmma_11, wmma_12 };

// One lane's part in a matrix instruction.
struct Operands {
    Family family;
    bool is_bf16;
    const void *a, *b;
    float* sums;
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
