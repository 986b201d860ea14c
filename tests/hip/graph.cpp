// The stand-in's graphs. Launches take turns between two unusual orders of the nodes, so that a missing edge shows.

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace {

struct Node {
    hipKernelNodeParams parameters;
    std::vector<uint64_t> arguments;
    std::vector<size_t> after;
};

}  // namespace

struct ihipGraph {
    std::vector<Node> nodes;
};

struct hipGraphExec {
    std::vector<Node> nodes;
    unsigned launches = 0;
};

hipError_t hipGraphCreate(hipGraph_t* graph, unsigned) { return *graph = new ihipGraph, hipSuccess; }
hipError_t hipGraphDestroy(hipGraph_t graph) { return delete graph, hipSuccess; }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return delete executable, hipSuccess; }

// A node's handle is 1 + its number.
hipError_t hipGraphAddKernelNode(hipGraphNode_t* handle, hipGraph_t graph, const hipGraphNode_t* after, size_t count,
                                 const hipKernelNodeParams* parameters) {
    Node node{*parameters, {}, {}};
    const Entry& entry = *((hipFunction_t)parameters->func)->entry;
    for (const unsigned char* size = entry.argument_sizes; *size; size++) {
        const void* argument = parameters->kernelParams[node.arguments.size()];
        std::memcpy(&node.arguments.emplace_back(), argument, *size);
    }
    for (size_t i = 0; i < count; i++) node.after.push_back((size_t)after[i] - 1);
    graph->nodes.push_back(node);
    *handle = (hipGraphNode_t)graph->nodes.size();
    return hipSuccess;
}

hipError_t hipGraphInstantiate(hipGraphExec_t* executable, hipGraph_t graph, hipGraphNode_t*, char*, size_t) {
    return *executable = new hipGraphExec{graph->nodes}, hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t graph, unsigned long long) {
    return hipGraphInstantiate(executable, graph, nullptr, nullptr, 0);
}

// One stream may be captured at a time.
static hipStream_t captured_stream;
static hipGraph_t captured;

void demand_no_capture() { demand(!captured, "this call would spoil a stream's capture"); }

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode) {
    demand_no_capture();
    return captured_stream = stream, hipGraphCreate(&captured, 0);
}

hipError_t hipStreamEndCapture(hipStream_t, hipGraph_t* graph) { return *graph = std::exchange(captured, nullptr), hipSuccess; }

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
    return *status = captured && stream == captured_stream ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone, hipSuccess;
}

bool capture(hipStream_t stream, hipFunction_t function, unsigned groups, unsigned threads, void** arguments) {
    if (!captured || stream != captured_stream) return false;
    const hipKernelNodeParams parameters{dim3(threads), nullptr, function, dim3(groups), arguments, 0};
    hipGraphNode_t last = (hipGraphNode_t)captured->nodes.size(), added;
    return hipGraphAddKernelNode(&added, captured, &last, last != nullptr, &parameters) == hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
    demand_no_capture();
    std::vector<Node>& nodes = executable->nodes;
    std::vector<bool> done(nodes.size());
    const auto is_ready = [&](size_t number) {
        return !done[number] && std::all_of(nodes[number].after.begin(), nodes[number].after.end(), [&](size_t i) { return done[i]; });
    };
    // An eager launch runs the latest node that is ready. A lazy one runs only what the latest node that is left waits for.
    const bool is_lazy = executable->launches++ % 2;
    for (size_t left = nodes.size(); left; left--) {
        size_t next = nodes.size() - 1;
        while (is_lazy ? done[next] : !is_ready(next)) next--;
        while (!is_ready(next)) next = *std::ranges::find_if(nodes[next].after, [&](size_t i) { return !done[i]; });
        std::vector<void*> arguments;
        for (uint64_t& argument : nodes[next].arguments) arguments.push_back(&argument);
        const auto& [block, extra, function, grid, _, lds] = nodes[next].parameters;
        const hipError_t status = hipModuleLaunchKernel((hipFunction_t)function, grid.x, grid.y, grid.z, block.x, block.y, block.z, lds,
                                                        stream, arguments.data(), extra);
        if (status != hipSuccess) return status;
        done[next] = true;
    }
    return hipSuccess;
}
