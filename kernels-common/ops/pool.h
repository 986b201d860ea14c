// The ways to combine rows.

#pragma once

#include "../dialect/common.h"

DEVICE bool takes_maximum(uint mode) { return mode == POOL_MAX || mode == POOL_MAX_FROM_ZERO; }

DEVICE float neutral(uint mode) { return mode == POOL_MAX ? as_float(0xFF800000u) : 0.0f; }

// A NaN stays.
DEVICE float combine(uint mode, float so_far, float value) {
    return !takes_maximum(mode) ? so_far + value : value > so_far || value != value ? value : so_far;
}

DEVICE float conclude(uint mode, float combined, uint rows) {
    return rows == 0 ? 0.0f : mode == POOL_AVERAGE ? divide(combined, (float)rows) : combined;
}
