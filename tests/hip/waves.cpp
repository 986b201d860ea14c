// Runs a grid with each lane as a fiber, and carries out the matrix instructions.
//
// A wave runs alone until its next barrier, in ascending order in even work-groups and descending in odd ones,
// and LDS starts as NaNs. A missing barrier therefore gives a wrong result.

#include <immintrin.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "stand_in.h"

// Saves the registers that a call preserves and the stack pointer, and continues on another stack.
extern "C" void switch_stack(void** from, void* to);
asm(R"(
    .pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace {

// With r = lane % 16 and g = lane / 16, a lane holds row r of A, and column r of B and of the result. The values of g
// share out the depth in equal runs, except that on gfx11 each holds all of it.
//
// The row of a lane's i-th result. STAND_IN_WRONG_LAYOUT deals the results out in blocks where they should alternate,
// and the reverse.
unsigned row_of(const Card& card, unsigned g, unsigned i) {
    static const bool is_wrong = std::getenv("STAND_IN_WRONG_LAYOUT");
    const unsigned teams = card.wave_size / 16;
    return (card.family == GFX11) != is_wrong ? g + teams * i : 16 / teams * g + i;
}

struct Lane {
    void* stack_pointer;
    const Operands* operands;  // while it waits at a matrix instruction
    bool has_ended;
};

// The odd size spreads the stacks' tops over the cache's sets.
alignas(16) void* stacks[MOST_THREADS][8192 + 40];
Lane lanes[MOST_THREADS];
void* scheduler;
const Entry* kernel;
void** kernel_arguments;

void suspend();
void await_product(const Operands& operands);
Machine machine = {0, 0, 0, suspend, await_product};

void suspend() { switch_stack(&lanes[machine.thread].stack_pointer, scheduler); }

void await_product(const Operands& operands) {
    lanes[machine.thread].operands = &operands;
    suspend();
}

void lane_main() {
    kernel->run(&machine, kernel_arguments);
    lanes[machine.thread].has_ended = true;
    suspend();
}

// The stack holds six registers, lane_main to return to, and the slot of its own return address.
void start_lane(unsigned thread) {
    void** top = stacks[thread] + sizeof stacks[thread] / sizeof(void*);
    top[-2] = (void*)lane_main;
    lanes[thread] = {top - 8, nullptr, false};
}

// gfx90a takes a 16-bit factor whose exponent is zero for zero. With STAND_IN_FLUSHES every card does.
void widen(const Card& card, Type type, const void* operand, unsigned count, float* to, unsigned stride) {
    static const bool all_flush = std::getenv("STAND_IN_FLUSHES");
    const unsigned exponent = card.family != GFX90A && !all_flush ? 0xFFFF : type == Type::f16 ? 0x7C00 : 0x7F80;
    for (unsigned i = 0; i < count; i++, to += stride) {
        if (type == Type::f32) {
            *to = ((const float*)operand)[i];
            continue;
        }
        const unsigned short stored = ((const unsigned short*)operand)[i], bits = stored & exponent ? stored : stored & 0x8000;
        *to = type == Type::f16 ? _cvtsh_ss(bits) : std::bit_cast<float>(unsigned{bits} << 16);
    }
}

void widen(const Card&, Type, const void* operand, unsigned count, int* to, unsigned stride) {
    for (unsigned i = 0; i < count; i++) to[i * stride] = ((const signed char*)operand)[i];
}

float multiply_add(float a, float b, float sum) { return std::fma(a, b, sum); }
int multiply_add(int a, int b, int sum) { return unsigned(a * b) + sum; }

template <class Sum>
void multiply(const Card& card, Lane* wave) {
    const Type type = wave->operands->type;
    const unsigned depth = wave->operands->depth, results = 256 / card.wave_size;
    const unsigned run = card.family == GFX11 ? depth : depth * 16 / card.wave_size;
    Sum a[64][16], b[64][16], sums[16][16];  // the operands by depth, and the sums by column
    for (unsigned lane = 0; lane < card.wave_size; lane++) {
        const Operands& own = *wave[lane].operands;
        const unsigned r = lane % 16, g = lane / 16;
        demand(own.families & card.family, "a matrix instruction must be one that the card has");
        if (card.family == GFX11 && g > 0) {
            const Operands& twin = *wave[r].operands;
            const unsigned bytes = type == Type::i8 ? 16 : 32;
            demand(!std::memcmp(own.a, twin.a, bytes) && !std::memcmp(own.b, twin.b, bytes), "both halves of a gfx11 wave must hold the same operands");
        } else {
            widen(card, type, own.a, run, &a[run * g][r], 16);
            widen(card, type, own.b, run, &b[run * g][r], 16);
        }
        for (unsigned i = 0; i < results; i++) sums[r][row_of(card, g, i)] = ((Sum*)own.sums)[i];
    }
    for (unsigned k = 0; k < depth; k++)
        for (int column = 0; column < 16; column++)
            for (int row = 0; row < 16; row++) sums[column][row] = multiply_add(a[k][row], b[k][column], sums[column][row]);
    for (unsigned lane = 0; lane < card.wave_size; lane++) {
        for (unsigned i = 0; i < results; i++) ((Sum*)wave[lane].operands->sums)[i] = sums[lane % 16][row_of(card, lane / 16, i)];
        wave[lane].operands = nullptr;
    }
}

// Runs a wave until each lane has ended or reached a barrier, and returns whether any is at a barrier.
bool run_wave(const Card& card, unsigned first, unsigned end) {
    for (;;) {
        unsigned waiting = 0, multiplying = 0;
        for (machine.thread = first; machine.thread < end; machine.thread++) {
            Lane& lane = lanes[machine.thread];
            if (!lane.has_ended) switch_stack(&scheduler, lane.stack_pointer);
            waiting += !lane.has_ended;
            multiplying += lane.operands != nullptr;
        }
        if (multiplying == 0) return waiting > 0;
        demand(multiplying == card.wave_size, "every lane of a wave must take part in a matrix instruction");
        (lanes[first].operands->type == Type::i8 ? multiply<int> : multiply<float>)(card, lanes + first);
    }
}

}  // namespace

void run_grid(const Card& card, const Entry& entry, unsigned groups, unsigned threads, void** arguments) {
    kernel = &entry, kernel_arguments = arguments, machine.groups = groups;
    const unsigned waves = (threads + card.wave_size - 1) / card.wave_size;
    for (machine.group = groups; machine.group-- > 0;) {
        if (entry.lds) std::memset(entry.lds, 0xFF, entry.lds_end - entry.lds);
        for (unsigned thread = 0; thread < threads; thread++) start_lane(thread);
        for (bool at_barrier = true; at_barrier;) {
            at_barrier = false;
            for (unsigned turn = 0; turn < waves; turn++) {
                const unsigned first = (machine.group % 2 ? waves - 1 - turn : turn) * card.wave_size;
                at_barrier |= run_wave(card, first, std::min(first + card.wave_size, threads));
            }
        }
    }
}
