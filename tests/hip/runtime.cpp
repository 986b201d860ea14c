// The stand-in's libamdhip64. All work is done before its call returns.

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>

#include <chrono>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "stand_in.h"

struct ihipModule_t {
    void* library;
    int device;
    std::map<std::string, ihipModuleSymbol_t> functions;
};

struct ihipEvent_t {
    std::chrono::steady_clock::time_point time;
};

namespace {

constexpr size_t MEMORY_BYTES = size_t{4} << 30;

struct Thread {
    int device = 0;
    hipError_t last_error = hipSuccess;

    ~Thread() {
        demand(device == 0, "a thread's device must be restored");
        demand(last_error == hipSuccess, "an error must not be left for the next user of the runtime");
    }
};

struct Allocation {
    size_t bytes;
    int device;
};

thread_local Thread thread;
std::mutex lock;
// It is never destroyed, since memory may be freed while the process exits.
auto& allocations = *new std::map<const char*, Allocation, std::greater<>>;

hipError_t fail(hipError_t error) { return thread.last_error = error; }
bool exists(int device) { return device >= 0 && device < (int)std::size(CARDS); }

bool is_on_current_device(const void* start, size_t bytes) {
    const auto found = allocations.lower_bound((const char*)start);
    return found != allocations.end() && found->second.device == thread.device &&
           (const char*)start + bytes <= found->first + found->second.bytes;
}

}  // namespace

hipError_t hipInit(unsigned) { return hipSuccess; }
hipError_t hipRuntimeGetVersion(int* version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipGetLastError() { return std::exchange(thread.last_error, hipSuccess); }
const char* hipGetErrorString(hipError_t) { return "refused by the stand-in"; }
hipError_t hipGetDeviceCount(int* count) { return *count = std::size(CARDS), hipSuccess; }
hipError_t hipGetDevice(int* device) { return *device = thread.device, hipSuccess; }
hipError_t hipSetDevice(int device) { return exists(device) ? (thread.device = device, hipSuccess) : fail(hipErrorInvalidDevice); }

hipError_t hipMemGetInfo(size_t* free, size_t* total) { return *free = MEMORY_BYTES / 4, *total = MEMORY_BYTES, hipSuccess; }

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600* properties, int device) {
    if (!exists(device)) return fail(hipErrorInvalidDevice);
    *properties = {};
    std::strcpy(properties->name, "HIP stand-in");
    std::strcpy(properties->uuid.bytes, "XX");
    std::strcpy(properties->gcnArchName, CARDS[device].target_id);
    properties->totalGlobalMem = MEMORY_BYTES;
    properties->sharedMemPerBlock = CARDS[device].lds_bytes;
    properties->multiProcessorCount = 2;
    properties->pciBusID = 1 + device;
    return hipSuccess;
}

hipError_t hipMalloc(void** memory, size_t bytes) {
    demand_no_capture();
    if (bytes > MEMORY_BYTES || posix_memalign(memory, 256, bytes)) return fail(hipErrorOutOfMemory);
    const std::lock_guard guard(lock);
    allocations[(char*)*memory] = {bytes, thread.device};
    return hipSuccess;
}

hipError_t hipFree(void* memory) {
    const std::lock_guard guard(lock);
    demand(allocations.erase((char*)memory), "only an allocation may be freed");
    std::free(memory);
    return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
    if (bytes == 0) return hipSuccess;
    const std::lock_guard guard(lock);
    if (!is_on_current_device(kind == hipMemcpyHostToDevice ? to : from, bytes)) return fail(hipErrorInvalidValue);
    std::memcpy(to, from, bytes);
    return hipSuccess;
}

hipError_t hipStreamCreate(hipStream_t* stream) { return *stream = (hipStream_t) new char, hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t stream) { return delete (char*)stream, hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return demand_no_capture(), hipSuccess; }

// An image is a target ID and a library's path, each with a terminator.
hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    const char* target_id = (const char*)image;
    if (std::strcmp(target_id, CARDS[thread.device].target_id)) return fail(hipErrorNoBinaryForGpu);
    void* library = dlopen(target_id + std::strlen(target_id) + 1, RTLD_NOW);
    if (!library) return fail(hipErrorInvalidImage);
    *module = new ihipModule_t{library, thread.device, {}};
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
    dlclose(module->library);
    delete module;
    return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    const auto entry = (const Entry*)dlsym(module->library, (name + std::string("_entry")).c_str());
    if (!entry) return fail(hipErrorNotFound);
    const std::lock_guard guard(lock);
    *function = &(module->functions[name] = {entry, module->device});
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned groups, unsigned grid_y, unsigned grid_z, unsigned threads,
                                 unsigned block_y, unsigned block_z, unsigned dynamic_lds, hipStream_t stream, void** arguments, void** extra) {
    const Entry& entry = *function->entry;
    demand(grid_y * grid_z * block_y * block_z == 1 && !dynamic_lds && !extra, "only plain one-dimensional launches are modelled");
    if (function->device != thread.device) return fail(hipErrorInvalidDevice);
    const bool fits = threads <= std::min(entry.most_threads, MOST_THREADS) && entry.lds_end - entry.lds <= CARDS[thread.device].lds_bytes;
    if (groups == 0 || threads == 0 || !fits) return fail(hipErrorInvalidValue);
    if (capture(stream, function, groups, threads, arguments)) return hipSuccess;
    const std::lock_guard guard(lock);
    run_grid(CARDS[thread.device], entry, groups, threads, arguments);
    return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t* event) { return *event = new ihipEvent_t, hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) { return event->time = std::chrono::steady_clock::now(), hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t) { return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return hipSuccess;
}
