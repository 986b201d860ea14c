// Rings of buffers in shared memory, which some warps fill and others empty at their own pace, on sm_90a.

#pragma once

#include "ptx.cuh"

DEVICE void arrive(uint barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

// Arrives once the thread's copies of chunks have landed, without waiting for them.
DEVICE void arrive_after_copies(uint barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// A warp's place in a ring of SLOTS buffers. Each has two barriers of 8 bytes, from START in shared memory.
template <int SLOTS, int START>
struct Ring {
    uint slot = 0, lap = 0;

    // One thread calls this, before a barrier, with the arrivals that fill a buffer and those that empty it.
    static __forceinline__ void init(uint writers, uint readers) {
        UNROLL for (int i = 0; i < 2 * SLOTS; i++)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier(i)), "r"(i % 2 ? readers : writers)
                         : "memory");
    }

    __forceinline__ uint filled() const { return barrier(2 * slot); }
    __forceinline__ uint emptied() const { return barrier(2 * slot + 1); }
    __forceinline__ void await_filled() const { await(filled(), lap); }
    __forceinline__ void await_emptied() const { await(emptied(), lap ^ 1); }

    __forceinline__ void release() { arrive(emptied()), advance(); }

    __forceinline__ void advance() {
        if (++slot == SLOTS) slot = 0, lap ^= 1;
    }

private:
    static __forceinline__ uint barrier(uint number) { return shared_address(shared_memory) + START + 8 * number; }

    static __forceinline__ void await(uint barrier, uint parity) {
        asm volatile(
            "{\n.reg .pred done;\nAGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra AGAIN;\n}" ::
                "r"(barrier),
            "r"(parity)
            : "memory");
    }
};

// A warpgroup hands back registers, so that another may take them.
template <int REGISTERS>
DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}
