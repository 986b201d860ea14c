// Runs the exported detector on one scan with ONNX Runtime, and prints the peak of each class's heat map.
//
//   detect detector.onnx SCAN

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <stdexcept>

#include "sparsefold.h"

int main(int argc, char** argv) try {
    if (argc != 3) throw std::runtime_error("usage: detect detector.onnx SCAN");
    Ort::Env environment;
    Ort::SessionOptions options;
    Ort::ThrowOnError(sparsefold_register_onnx(options, OrtGetApiBase()));
    Ort::Session session(environment, argv[1], options);

    sparsefold_cloud* read;
    if (sparsefold_cloud_read(argv[2], 0, nullptr, &read) != SPARSEFOLD_OK) throw std::runtime_error(sparsefold_last_error());
    const std::unique_ptr<sparsefold_cloud, void (*)(sparsefold_cloud*)> scan(read, sparsefold_cloud_free);
    const int64_t shape[] = {static_cast<int64_t>(scan->count), static_cast<int64_t>(scan->columns)};
    const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    const auto points = Ort::Value::CreateTensor(host, (float*)scan->data, scan->count * scan->columns, shape, 2);

    const char *input = "points", *output = "heat";
    const auto results = session.Run(Ort::RunOptions{}, &input, &points, 1, &output, 1);
    const auto extents = results[0].GetTensorTypeAndShapeInfo().GetShape();
    const long columns = extents[3], cells = extents[2] * columns;
    for (long label = 0; label < extents[1]; label++) {
        const float* heat = results[0].GetTensorData<float>() + label * cells;
        const long peak = std::max_element(heat, heat + cells) - heat;
        std::printf("class %ld: %.3f at row %ld, column %ld\n", label, heat[peak], peak / columns, peak % columns);
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
