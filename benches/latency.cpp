// Times a model from C on an NVIDIA GPU: its cold start, and then 10,000 scans of ten sizes in random order.
//
//   nvcc -O2 benches/latency.cpp $(pkg-config --cflags --libs sparsefold) -o latency
//   ./latency MODEL.safetensors SCAN COLUMNS ROW_BOUND [KERNELS]
//
// Each scan is a random run of the file's points, which lie in device memory. A time is the wall time from the call
// until the stream has finished. With a bound other than 0, a pipeline is timed too.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <vector>

#include "sparsefold.h"

// Counts this thread's allocations on the host, the driver's included.
static thread_local size_t mallocs;
extern "C" void* __libc_malloc(size_t);
extern "C" void* malloc(size_t bytes) noexcept { return mallocs++, __libc_malloc(bytes); }

static void check(int status) {
    if (status == 0) return;
    std::fprintf(stderr, "error %d: %s\n", status, sparsefold_last_error());
    std::exit(1);
}

static double milliseconds() {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

static void print_memory(const char* when, const sparsefold_network* network) {
    size_t own, unused, total, pages, resident;
    check(sparsefold_network_memory(network, &own, nullptr));
    check(cudaMemGetInfo(&unused, &total));
    std::ifstream("/proc/self/statm") >> pages >> resident;
    std::printf("  %s: the network has %.1f MiB, the card %.1f MiB, the host %.1f MiB\n", when, own / 0x1p20, (total - unused) / 0x1p20,
                resident / 256.0);
}

template <typename Run>
static void measure(const char* name, const sparsefold_network* network, cudaStream_t stream, const sparsefold_cloud& whole, Run run) {
    constexpr int SCANS = 10000, SIZES = 10;
    std::printf("%s\n", name);
    std::mt19937 random(0);
    std::vector<std::vector<double>> times(SIZES);
    for (auto& each : times) each.reserve(SCANS);
    size_t allocations = 0;
    for (int number = 0; number < SCANS; number++) {
        if (number == SCANS / 10) print_memory("after 1,000 scans", network);
        const size_t size = random() % SIZES;
        sparsefold_cloud scan = whole;
        scan.count = whole.count * (size + 1) / SIZES;
        scan.data = static_cast<const char*>(whole.data) + random() % (whole.count - scan.count + 1) * whole.stride;
        const size_t before = mallocs;
        const double start = milliseconds();
        run(scan);
        allocations += mallocs - before;
        check(cudaStreamSynchronize(stream));
        times[size].push_back(milliseconds() - start);
    }
    print_memory("after 10,000 scans", network);
    std::printf("  %.2f calls of malloc for each scan\n", double(allocations) / SCANS);
    for (int size = 0; size < SIZES; size++) {
        auto& each = times[size];
        std::sort(each.begin(), each.end());
        const double median = each[each.size() / 2], p99 = each[(each.size() * 99 + 99) / 100 - 1];
        std::printf("  %7zu points: median %.3f ms, 99th percentile %.3f ms (%.2fx), maximum %.3f ms\n", whole.count * (size + 1) / SIZES,
                    median, p99, p99 / median, each.back());
    }
}

int main(int argc, char** argv) {
    if (argc != 5 && argc != 6) return std::fprintf(stderr, "usage: latency MODEL SCAN COLUMNS ROW_BOUND [KERNELS]\n"), 2;
    sparsefold_cloud* file;
    check(sparsefold_cloud_read(argv[2], std::atoi(argv[3]), nullptr, &file));
    cudaStream_t stream;
    void* points;
    check(cudaStreamCreate(&stream));
    check(cudaMalloc(&points, file->count * file->stride));
    check(cudaMemcpy(points, file->data, file->count * file->stride, cudaMemcpyHostToDevice));
    sparsefold_cloud whole = *file;
    whole.data = points, whole.memory = SPARSEFOLD_DEVICE;

    const double start = milliseconds();
    sparsefold_options* options;
    sparsefold_network* network;
    check(sparsefold_options_create(&options));
    if (argc == 6) check(sparsefold_options_set_kernels(options, argv[5]));
    check(sparsefold_network_load_with(argv[1], "cuda:0", SPARSEFOLD_AS_EXPORTED, std::atoi(argv[4]), options, &network));
    const auto run = [&](const sparsefold_cloud& scan) {
        sparsefold_results* results;
        check(sparsefold_network_run_cloud(network, stream, &scan, &results));
        sparsefold_results_free(results);
    };
    run(whole);
    check(cudaStreamSynchronize(stream));
    std::printf("Loading and the first scan took %.0f ms\n", milliseconds() - start);

    check(sparsefold_network_warm_up(network, stream, &whole));
    measure("sparsefold_network_run_cloud", network, stream, whole, run);

    if (std::atoi(argv[4]) == 0) return 0;
    sparsefold_pipeline* pipeline;
    check(sparsefold_pipeline_for_clouds(network, stream, &whole, whole.count, &pipeline));
    measure("sparsefold_pipeline_queue_cloud", network, stream, whole,
            [&](const sparsefold_cloud& scan) { check(sparsefold_pipeline_queue_cloud(pipeline, scan.count, scan.data, nullptr)); });
}
