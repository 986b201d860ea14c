// A control loop that launches one CUDA or HIP graph for each scan. The graph holds the voxeliser, the network and a copy
// of its first output. The loop allocates nothing, and the number of points changes from launch to launch.
//
//   graph MODEL.safetensors SCAN DEVICE ROW_BOUND [KERNELS]

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "sparsefold.h"

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#endif

static void require(bool condition, const char* message) {
    if (condition) return;
    std::fprintf(stderr, "error: %s\n", message);
    std::exit(1);
}

static void check(sparsefold_status status) { require(status == SPARSEFOLD_OK, sparsefold_last_error()); }
static void check(GPU(Error_t) status) { require(status == GPU(Success), GPU(GetErrorString)(status)); }

template <typename T>
static T* on_device(size_t count) {
    void* memory;
    check(GPU(Malloc)(&memory, count * sizeof(T)));
    return static_cast<T*>(memory);
}

int main(int argc, char** argv) {
    require((argc == 5 || argc == 6) && std::strchr(argv[3], ':'), "usage: graph MODEL.safetensors SCAN cuda:N|hip:N ROW_BOUND [KERNELS]");
    check(GPU(SetDevice)(std::atoi(std::strchr(argv[3], ':') + 1)));
    GPU(Stream_t) stream;
    check(GPU(StreamCreate)(&stream));

    sparsefold_options* options;
    sparsefold_network* network;
    check(sparsefold_options_create(&options));
    if (argc == 6) check(sparsefold_options_set_kernels(options, argv[5]));
    check(sparsefold_network_load_with(argv[1], argv[3], SPARSEFOLD_AS_EXPORTED, std::strtoul(argv[4], nullptr, 10), options, &network));
    sparsefold_options_free(options);

    // A sensor's driver would keep these two up to date.
    sparsefold_cloud* scan;
    check(sparsefold_cloud_read(argv[2], 0, nullptr, &scan));
    char* points = on_device<char>(scan->count * scan->stride);
    int32_t* live = on_device<int32_t>(1);
    check(GPU(MemcpyAsync)(points, scan->data, scan->count * scan->stride, GPU(MemcpyHostToDevice), stream));

    sparsefold_cloud typical = *scan;
    typical.data = points, typical.memory = SPARSEFOLD_DEVICE;
    sparsefold_pipeline* pipeline;
    check(sparsefold_pipeline_for_clouds(network, stream, &typical, scan->count, &pipeline));
    const sparsefold_results* results = sparsefold_pipeline_results(pipeline);
    const sparsefold_output* output = sparsefold_results_output(results, 0);
    const sparsefold_tensor* features = output->features;
    float* values = on_device<float>(features->elements);

    // Your own kernels would follow in the capture, and read the counts where they lie.
    GPU(Graph_t) graph;
    GPU(GraphExec_t) executable;
    check(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeGlobal)));
    check(sparsefold_pipeline_queue_cloud(pipeline, scan->count, points, live));
    check(sparsefold_results_copy(results, features, features->shape[0], SPARSEFOLD_F32, SPARSEFOLD_DEVICE, values));
    check(GPU(StreamEndCapture)(stream, &graph));
    check(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));

    std::vector<float> host(features->elements);
    for (const size_t share : {4, 0, 1, 3}) {
        const int32_t count = static_cast<int32_t>(scan->count * share / 4);
        int32_t counts[SPARSEFOLD_COUNT_OUTPUT_ROWS + 1];
        check(GPU(MemcpyAsync)(live, &count, sizeof count, GPU(MemcpyHostToDevice), stream));
        check(GPU(GraphLaunch)(executable, stream));
        check(GPU(MemcpyAsync)(counts, sparsefold_results_counts(results)->data, sizeof counts, GPU(MemcpyDeviceToHost), stream));
        check(GPU(MemcpyAsync)(host.data(), values, host.size() * sizeof(float), GPU(MemcpyDeviceToHost), stream));
        check(GPU(StreamSynchronize)(stream));

        const int rows = counts[SPARSEFOLD_COUNT_OUTPUT_ROWS];
        const size_t used = output->kind == SPARSEFOLD_SPARSE ? rows * features->shape[1] : host.size();
        double squares = 0;
        for (size_t at = 0; at < used; at++) squares += host[at] * host[at];
        std::printf("%d points: %d voxels, %d rows, squares %.3g%s\n", count, counts[SPARSEFOLD_COUNT_INPUT_ROWS], rows, squares,
                    counts[SPARSEFOLD_COUNT_OVERFLOWED] ? ", overflowed" : "");
    }

    check(GPU(GraphExecDestroy)(executable));
    check(GPU(GraphDestroy)(graph));
    sparsefold_pipeline_free(pipeline);
    sparsefold_network_free(network);
    sparsefold_cloud_free(scan);
    for (void* memory : std::vector<void*>{points, live, values}) check(GPU(Free)(memory));
    check(GPU(StreamDestroy)(stream));
    check(GPU(SetDevice)(0));
    return 0;
}
