// Runs one network from several threads at once, each on a wall of voxels of its own width.
//
//   threads MODEL.safetensors [DEVICE]

#include <future>
#include <iostream>
#include <memory>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "sparsefold.h"

using Network = std::unique_ptr<sparsefold_network, decltype(&sparsefold_network_free)>;
using Results = std::unique_ptr<sparsefold_results, decltype(&sparsefold_results_free)>;

static void check(sparsefold_status status) {
    if (status != SPARSEFOLD_OK) throw std::runtime_error(sparsefold_last_error());
}

static std::string run_wall(const sparsefold_network* network, int32_t width) {
    const sparsefold_network_info& info = *sparsefold_network_describe(network);
    if (info.axes != 3) throw std::runtime_error("the model's grid does not have three axes");
    const uint32_t shape[] = {64, 64, 64};
    std::vector<int32_t> coords;
    for (int32_t z = 0; z < 8; z++)
        for (int32_t x = 0; x < width; x++) coords.insert(coords.end(), {0, z, 32, x});
    const size_t rows = coords.size() / 4;
    const std::vector<float> features(rows * info.channels, 1.0f);

    // With CUDA or HIP, pass the thread's own stream, SPARSEFOLD_DEVICE and device pointers.
    sparsefold_results* made;
    check(sparsefold_network_run(network, nullptr, SPARSEFOLD_HOST, rows, coords.data(), features.data(), SPARSEFOLD_F32, 1,
                                 shape, &made));
    const Results results(made, sparsefold_results_free);

    std::ostringstream report;
    for (size_t index = 0; index < info.outputs; index++) {
        const sparsefold_output& output = *sparsefold_results_output(results.get(), index);
        std::vector<float> values(output.features->elements);
        check(sparsefold_results_download(results.get(), output.features, SPARSEFOLD_F32, values.data(), values.size()));
        report << rows << " voxels: " << info.output_names[index] << " has " << output.coords->shape[0]
               << " sites, and sums to " << std::accumulate(values.begin(), values.end(), 0.0) << "\n";
    }
    return report.str();
}

int main(int argc, char** argv) try {
    if (argc != 2 && argc != 3) throw std::runtime_error("usage: threads MODEL.safetensors [DEVICE]");
    sparsefold_network* loaded;
    check(sparsefold_network_load(argv[1], argv[2], SPARSEFOLD_AS_EXPORTED, 0, &loaded));
    const Network network(loaded, sparsefold_network_free);

    std::vector<std::future<std::string>> reports;
    for (const int32_t width : {0, 1, 16, 64}) reports.push_back(std::async(std::launch::async, run_wall, network.get(), width));
    for (auto& report : reports) std::cout << report.get();
} catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
}
