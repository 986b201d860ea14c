// Runs a grid with each lane as a fiber, and carries out the matrix instructions.
//
// A wave runs alone until its next barrier, in ascending order in even work-groups and descending in odd ones,
// and LDS starts as NaNs. A missing barrier therefore gives a wrong result.

#include <immintrin.h>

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

// With r = lane % 16 and g = lane / 16, a lane holds row r of A, and column r of B and of the result.
struct Layout {
    unsigned fragment, k_per_g;     // its K indices are `fragment` neighbours from k_per_g * g
    unsigned row_per_g, row_per_i;  // its i-th result is of row row_per_g * g + row_per_i * i
};

// By family. STAND_IN_WRONG_LAYOUT deals the results out in blocks where they should alternate, and the reverse.
constexpr Layout RIGHT[] = {{}, {4, 4, 4, 1}, {16, 0, 1, 2}, {8, 8, 8, 1}};
constexpr Layout WRONG[] = {{}, {4, 4, 1, 4}, {16, 0, 8, 1}, {8, 8, 1, 2}};
const Layout* const LAYOUTS = std::getenv("STAND_IN_WRONG_LAYOUT") ? WRONG : RIGHT;
const bool ALL_FLUSH = std::getenv("STAND_IN_FLUSHES");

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

void widen(const Card& card, const void* fragment, bool is_bf16, unsigned count, float* to) {
    for (unsigned i = 0; i < count; i += 4) {
        __m128i four = _mm_loadu_si64((const short*)fragment + i);
        const __m128i exponents = _mm_and_si128(four, _mm_set1_epi16(is_bf16 ? 0x7F80 : 0x7C00));
        if (card.flushes_subnormals || ALL_FLUSH) four = _mm_andnot_si128(_mm_cmpeq_epi16(exponents, _mm_setzero_si128()), four);
        _mm_storeu_ps(to + i, is_bf16 ? _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), four)) : _mm_cvtph_ps(four));
    }
}

void multiply(const Card& card, Lane* wave) {
    const Layout& layout = LAYOUTS[(int)card.family];
    const unsigned results = 256 / card.wave_size;
    float a[16][16], b[16][16], a_by_k[16][16], sums[16][16];  // the last by column
    for (unsigned lane = 0; lane < card.wave_size; lane++) {
        const Operands& own = *wave[lane].operands;
        const unsigned r = lane % 16, g = lane / 16;
        demand(own.family == card.family, "a matrix instruction must be one that the card has");
        if (layout.k_per_g == 0 && g > 0) {
            const Operands& twin = *wave[r].operands;
            demand(!std::memcmp(own.a, twin.a, 32) && !std::memcmp(own.b, twin.b, 32), "both halves of a gfx11 wave must hold the same operands");
        }
        widen(card, own.a, own.is_bf16, layout.fragment, a[r] + layout.k_per_g * g);
        widen(card, own.b, own.is_bf16, layout.fragment, b[r] + layout.k_per_g * g);
        for (unsigned i = 0; i < results; i++) sums[r][layout.row_per_g * g + layout.row_per_i * i] = own.sums[i];
    }
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++) a_by_k[k][row] = a[row][k];
    for (int k = 0; k < 16; k++)
        for (int column = 0; column < 16; column++)
            for (int row = 0; row < 16; row++) sums[column][row] = std::fma(a_by_k[k][row], b[column][k], sums[column][row]);
    for (unsigned lane = 0; lane < card.wave_size; lane++) {
        for (unsigned i = 0; i < results; i++)
            wave[lane].operands->sums[i] = sums[lane % 16][layout.row_per_g * (lane / 16) + layout.row_per_i * i];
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
        multiply(card, lanes + first);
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
