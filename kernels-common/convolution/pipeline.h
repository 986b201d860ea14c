// The main loop of CUDA's and HIP's matrix kernels. Unlike the other files of this folder, it is C++.
//
// A reduction runs in steps, whose operands pass through a ring of stages in shared memory. A stage is named by its
// place in the ring. Each vendor supplies a loader, which fills the stages, and a unit, which multiplies them.
//
//   Loader::AHEAD             the steps by which the copies lead the products
//   Loader::SETS              the sets of registers that hold copies on their way, or 1; it divides AHEAD
//   Loader::next(place)       the place of the next stage; the first has place 0
//   loader.address(place)     a stage's address, as the unit takes it
//   loader.start(step, set)   starts the thread's copies of a step, which may be past the last
//   loader.land(place, set)   returns once the thread's copies of the oldest step are in that stage
//   Loader::barrier()         orders the work-group's accesses to the stages
//
//   unit.admit(place)         follows the thread's own copies of a step
//   unit.start(address)       follows every thread's copies
//   unit.finish()             must leave no stage in use that the next `start` or `land` of the loader may write
//   unit.drain()              must leave no stage in use

#pragma once

#include "../dialect/common.h"

// Runs a reduction with one barrier for each step. Registers cannot be indexed, so the steps are unrolled by SETS, and
// their number is rounded up to a multiple of it.
template <class Loader, class Unit>
DEVICE void run_pipeline(Loader& loader, Unit& unit, uint steps) {
    constexpr uint AHEAD = Loader::AHEAD, SETS = Loader::SETS;
    static_assert(SETS == 1 || SETS == 2, "the host's tiling");
    uint place = 0;
    const auto run_step = [&](uint step, uint set) __attribute__((always_inline)) {
        loader.land(place, set);
        unit.admit(place);
        Loader::barrier();
        unit.start(loader.address(place));
        place = Loader::next(place);
        loader.start(step + AHEAD, set);
        unit.finish();
    };
    NO_UNROLL for (uint step = 0; step < AHEAD; step += SETS) {
        loader.start(step, 0);
        if constexpr (SETS == 2) loader.start(step + 1, 1);
    }
    NO_UNROLL for (uint step = 0; step < steps; step += SETS) {
        run_step(step, 0);
        if constexpr (SETS == 2) run_step(step + 1, 1);
    }
    unit.drain();
    Loader::barrier();
}

// The offsets in one mask word that fall to one of COUNT splits of a tile. They do not depend on the tile's rows.
template <int COUNT>
DEVICE uint offsets_of_split(uint split, int word) {
    uint every = 0;
    UNROLL for (int bit = 0; bit < 32; bit += COUNT) every |= 1u << bit;
    return every << (split + word) % COUNT;
}
