// How the pairs of a weight gradient are shared among workers: split-K, in proportion to each offset's pairs.
//
// An offset's pairs start at starts[offset * stride]. Each offset has at least one worker, and `spare`
// more are dealt out, so `offsets + spare` always suffice. Nothing here depends on timing.

#pragma once

#include "../dialect/common.h"

#define WORKER_PARAMETERS GLOBAL const uint* RESTRICT starts, uint stride, uint spare
#define WORKERS starts, stride, spare

DEVICE uint first_worker(WORKER_PARAMETERS, uint offsets, uint offset) {
    return starts[offset * stride] / (starts[offsets * stride] / spare + 1) + offset;
}
