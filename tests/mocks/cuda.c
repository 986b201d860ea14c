// A CUDA 13 driver that lists cards and runs nothing. CARDS holds the compute capability of each, as in `70,90`.
//
// With IS_STUB it is like the library in a toolkit's folder of stubs, which cannot be started.

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { STUB_LIBRARY = 34 };
enum { MAX_THREADS = 1, MULTIPROCESSORS = 16, PCI_BUS = 33, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97 };

static const int capabilities[] = {CARDS};

#ifdef IS_STUB
int cuInit() { return STUB_LIBRARY; }
#else
int cuInit() { return 0; }
#endif

int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetCount(int* count) { return *count = sizeof capabilities / sizeof(int), 0; }
int cuDeviceGet(int* card, int index) { return *card = index, 0; }
int cuDeviceGetName(char* name, int room, int card) { return snprintf(name, room, "Mock %d", capabilities[card]), 0; }
int cuDeviceGetUuid_v2(char* uuid, int card) { return memset(uuid, 1 + card, 16), 0; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = 16ull << 30, 0; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = 3ull << 30, cuDeviceTotalMem_v2(total); }
int cuDevicePrimaryCtxRetain(const void** context) { return *context = capabilities, 0; }
int cuCtxGetCurrent(const void** context) { return *context = capabilities, 0; }

int cuDeviceGetAttribute(int* value, int attribute, int card) {
    switch (attribute) {
    case MAX_THREADS: return *value = 1024, 0;
    case MULTIPROCESSORS: return *value = 80, 0;
    case PCI_BUS: return *value = 1 + card, 0;
    case MAJOR: return *value = capabilities[card] / 10, 0;
    case MINOR: return *value = capabilities[card] % 10, 0;
    case SHARED_BYTES: return *value = 96 << 10, 0;
    default: return *value = 0, 0;
    }
}
