// An OpenCL loader that presents Intel's CPU runtime as a dg2 or bmg card, so that the unchanged backend runs its
// sub-group and XMX kernels. It proves their logic and lane layouts against the extensions' text, not the hardware.
//
// Build it as a shared library that links the real loader, with LANES as 8 or 16 and BUILTINS as the quoted path
// of builtins.cl, and name it in OPENCL_DYLIB_PATH. Every call that it does not define reaches the real loader.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = -30, TYPE_GPU = 4 };
enum { DEVICE_TYPE = 0x1000, DRIVER_VERSION = 0x102D, DEVICE_EXTENSIONS = 0x1030, SUB_GROUP_SIZES = 0x4108, IP_VERSION = 0x4250 };

#define REAL(function) ((__typeof__(function)*)dlsym(RTLD_NEXT, #function))
#define QUOTED(text) #text
#define TEXT_OF(macro) QUOTED(macro)

static int32_t answer(const void* value, size_t size, size_t room, void* to, size_t* size_to) {
    if (to && room < size) return INVALID_VALUE;
    if (to) memcpy(to, value, size);
    if (size_to) *size_to = size;
    return 0;
}

int32_t clGetDeviceInfo(void* device, uint32_t query, size_t room, void* to, size_t* size_to) {
    const size_t sizes[] = {LANES, 32};
    const uint64_t type = TYPE_GPU;
    const uint32_t ip_version = LANES == 8 ? 12 << 22 | 55 << 14 : 20 << 22 | 1 << 14;
    if (query == DEVICE_TYPE) return answer(&type, sizeof type, room, to, size_to);
    if (query == IP_VERSION) return answer(&ip_version, sizeof ip_version, room, to, size_to);
    if (query == SUB_GROUP_SIZES) return answer(sizes, sizeof sizes, room, to, size_to);
    if (query != DEVICE_EXTENSIONS && query != DRIVER_VERSION) return REAL(clGetDeviceInfo)(device, query, room, to, size_to);

    // The version is part of the kernel cache's keys.
    const char* added = query == DRIVER_VERSION ? " with XMX in software"
                        : LANES == 8            ? " cl_intel_subgroup_matrix_multiply_accumulate"
                                                : " cl_intel_subgroup_matrix_multiply_accumulate cl_intel_subgroup_2d_block_io";
    char text[16384];
    const int32_t status = REAL(clGetDeviceInfo)(device, query, sizeof text - strlen(added), text, NULL);
    if (status) return status;
    strcat(text, added);
    return answer(text, strlen(text) + 1, room, to, size_to);
}

// The backend passes one string, with its length.
void* clCreateProgramWithSource(void* context, uint32_t count, const char** strings, const size_t* lengths, int32_t* status) {
    if (count != 1 || !lengths) abort();
    const char* parts[] = {getenv("STAND_IN_WRONG_LAYOUT") ? "#define WRONG_LAYOUT\n" : "\n",
                           "#define STAND_IN_LANES " TEXT_OF(LANES) "\n#include " TEXT_OF(BUILTINS) "\n", strings[0]};
    const size_t part_lengths[] = {strlen(parts[0]), strlen(parts[1]), lengths[0]};
    return REAL(clCreateProgramWithSource)(context, 3, parts, part_lengths, status);
}

// The runtime rejects the option for a card's registers, and takes many seconds to optimise a sub-group kernel.
int32_t clBuildProgram(void* program, uint32_t count, void* const* devices, const char* options, void* notify, void* data) {
    const char* const for_cards = "-cl-intel-256-GRF-per-thread";
    char changed[1024];
    snprintf(changed, sizeof changed, "-cl-opt-disable %s", options);
    char* found = strstr(changed, for_cards);
    if (found) memset(found, ' ', strlen(for_cards));
    return REAL(clBuildProgram)(program, count, devices, changed, notify, data);
}
