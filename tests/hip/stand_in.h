// A stand-in for ROCm's three libraries, built against their real headers, which runs kernels on the host.

#pragma once

#include <cstdio>
#include <cstdlib>

#include "machine.h"

struct Card {
    const char* target_id;
    unsigned wave_size;
    Family family;
    unsigned lds_bytes = 64 << 10;
};

// The first card is one that the compiler does not know. It is current on every thread to begin with, so each
// call for another card has to switch devices.
inline constexpr Card CARDS[] = {
    {"gfx9999", 64, NO_FAMILY},
    {"gfx942:sramecc+:xnack-", 64, GFX942},
    {"gfx1100", 32, GFX11},
    {"gfx1201", 32, GFX12},
    {"gfx906:sramecc+:xnack-", 64, NO_FAMILY},
    {"gfx1030", 32, NO_FAMILY},
    {"gfx90a:sramecc+:xnack-", 64, GFX90A},
    {"gfx908:sramecc+:xnack-", 64, GFX908},
    {"gfx950:sramecc+:xnack-", 64, GFX950, 160 << 10},
};

// What a hipFunction_t points to.
struct ihipModuleSymbol_t {
    const Entry* entry;
    int device;
};

inline constexpr unsigned MOST_THREADS = 1024;

// Ends the process on what a real runtime or card would punish with a crash or a wrong result.
inline void demand(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "HIP stand-in: %s\n", rule);
    std::abort();
}

// Fails if any stream is being captured, which no allocation, wait or launch of a graph may meet.
void demand_no_capture();

// Takes a launch down if its stream is being captured, and tells whether it is.
struct ihipStream_t;
bool capture(ihipStream_t* stream, ihipModuleSymbol_t* function, unsigned groups, unsigned threads, void** arguments);

// Runs a kernel to its end. Only one may run at a time.
void run_grid(const Card& card, const Entry& entry, unsigned groups, unsigned threads, void** arguments);
