// An OpenCL loader that presents a CPU runtime as another kind of device, which the environment variable MOCK names:
//
//   mali   a GPU that reports work-groups of 256 threads, and has room for 64 in every kernel
//   fpga   an accelerator, as Intel's FPGA emulator is
//
// Build it as a shared library that links the real loader, and name it in OPENCL_DYLIB_PATH.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_WORK_GROUP_SIZE = -54, TYPE_GPU = 4, TYPE_ACCELERATOR = 8, VENDOR_ARM = 0x13B5, MALI_ROOM = 64 };
enum { DEVICE_TYPE = 0x1000, VENDOR_ID = 0x1001, MAX_WORK_GROUP_SIZE = 0x1004, KERNEL_WORK_GROUP_SIZE = 0x11B0 };

#define REAL(function) ((__typeof__(function)*)dlsym(RTLD_NEXT, #function))

static int is_mali(void) { return strcmp(getenv("MOCK"), "mali") == 0; }

int32_t clGetDeviceInfo(void* device, uint32_t query, size_t room, void* to, size_t* size_to) {
    const int32_t status = REAL(clGetDeviceInfo)(device, query, room, to, size_to);
    if (status || !to) return status;
    if (query == DEVICE_TYPE) *(uint64_t*)to = is_mali() ? TYPE_GPU : TYPE_ACCELERATOR;
    if (query == VENDOR_ID && is_mali()) *(uint32_t*)to = VENDOR_ARM;
    if (query == MAX_WORK_GROUP_SIZE && is_mali()) *(size_t*)to = 256;
    return 0;
}

int32_t clGetKernelWorkGroupInfo(void* kernel, void* device, uint32_t query, size_t room, void* to, size_t* size_to) {
    const int32_t status = REAL(clGetKernelWorkGroupInfo)(kernel, device, query, room, to, size_to);
    if (!status && to && query == KERNEL_WORK_GROUP_SIZE && is_mali()) *(size_t*)to = MALI_ROOM;
    return status;
}

int32_t clEnqueueNDRangeKernel(void* queue, void* kernel, uint32_t axes, const size_t* start, const size_t* global,
                               const size_t* local, uint32_t waits, const void* events, void* event) {
    if (is_mali() && local[0] > MALI_ROOM) return INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, start, global, local, waits, events, event);
}
