// Kernels in which each sub-group of LANES work-items keeps one register tile of the block.

#pragma once

#include "../kernels-common/dialect/common.h"

#define SUB_GROUP_KERNEL __attribute__((intel_reqd_sub_group_size(LANES))) KERNEL(THREADS)
#define LANE get_sub_group_local_id()

// Where the sub-group's register tile starts in the block.
DEVICE uint first_own_row(void) { return get_sub_group_id() / (BLOCK_COLUMNS / REGISTER_COLUMNS) * REGISTER_ROWS; }
DEVICE uint first_own_column(void) {
    return get_sub_group_id() % (BLOCK_COLUMNS / REGISTER_COLUMNS) * REGISTER_COLUMNS;
}
