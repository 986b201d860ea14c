// Hopper's wgmma for 64 rows by REGISTER_COLUMNS of 8-bit or 16-bit operands, both in shared memory.

#pragma once

#include "ptx.cuh"

// Inline assembly wants each sum named and numbered. Operands 0 and 1 are the descriptors.
#define EIGHT(i) FOUR_SUMS(i), FOUR_SUMS(i + 4)
#define SUMS_16 EIGHT(0)
#define SUMS_32 SUMS_16, EIGHT(8)
#define SUMS_64 SUMS_32, EIGHT(16), EIGHT(24)
#define SUMS_96 SUMS_64, EIGHT(32), EIGHT(40)
#define SUMS_128 SUMS_96, EIGHT(48), EIGHT(56)
#define SUMS_160 SUMS_128, EIGHT(64), EIGHT(72)
#define SUMS_192 SUMS_160, EIGHT(80), EIGHT(88)
#define SUMS_224 SUMS_192, EIGHT(96), EIGHT(104)
#define SUMS_256 SUMS_224, EIGHT(112), EIGHT(120)
#define NAMES_16 "%2,%3,%4,%5,%6,%7,%8,%9"
#define NAMES_32 NAMES_16 ",%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_64 NAMES_32 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define NAMES_96 NAMES_64 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define NAMES_128 NAMES_96 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define NAMES_160 NAMES_128 ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81"
#define NAMES_192 NAMES_160 ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"
#define NAMES_224 NAMES_192 ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113"
#define NAMES_256 NAMES_224 ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"

// The four registers that follow the sums, for the kernels whose left operand is not in shared memory.
#define FRAGMENT_32 "{%18,%19,%20,%21}"
#define FRAGMENT_64 "{%34,%35,%36,%37}"
#define FRAGMENT_96 "{%50,%51,%52,%53}"
#define FRAGMENT_128 "{%66,%67,%68,%69}"
#define FRAGMENT_256 "{%130,%131,%132,%133}"

// The product is added to the sums, and floats are not negated.
#if TYPE == I8
#define WGMMA_OPTIONS "1"
#elif defined(TRANSPOSED_OPERANDS)
#define WGMMA_OPTIONS "1, 1, 1, 1, 1"
#else
#define WGMMA_OPTIONS "1, 1, 1, 0, 0"
#endif

#define WGMMA_OF(n) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n SLICE "." SUM_TYPE OPERAND_TYPES " {" NAMES_##n \
                 "}, %0, %1, " WGMMA_OPTIONS ";" \
                 : "+l"(a), "+l"(b), SUMS_##n)
#define WGMMA(n) WGMMA_OF(n)

// The low word of an operand's descriptor. Adding 1 moves it on by a chunk. A transposed operand has its rows
// across the reduction, in panels of 64 elements that lie `panel_bytes` apart.
DEVICE uint describe(uint address, uint panel_bytes = 16) { return (address >> 4 & 0x3FFF) | panel_bytes << 12; }

// A descriptor's high word. Operands are lines of 64 or 128 swizzled bytes, with no gaps.
constexpr u64 swizzled_lines(u64 bytes) { return 8 * bytes / 16 << 32 | 128 / bytes << 62; }

// Each warp of the warpgroup gets one band of 16 rows of sums, laid out as mma.sync's.
template <int LINE = 128>
DEVICE void wgmma(Sum (&sums)[REGISTER_COLUMNS / 2], uint features, uint weights) {
    u64 a = swizzled_lines(LINE) | features, b = swizzled_lines(LINE) | weights;
    WGMMA(REGISTER_COLUMNS);
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Makes this thread's finished copies visible to the matrix units, once a barrier follows.
DEVICE void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Keeps the compiler from reading sums before the wait that completes them.
template <int BANDS>
DEVICE void pin(Sums<BANDS>& sums) {
    UNROLL for (auto& band : sums)
        UNROLL for (Sum& sum : band) asm volatile("" : SUM(sum)::"memory");
}
