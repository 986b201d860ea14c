// Labels each point of a scan with a segmentation model, and counts the points of each class.
//
//   label MODEL.safetensors SCAN [DEVICE [COLUMNS]]
//
// COLUMNS is for a raw .bin file that is neither KITTI's nor nuScenes'.

#include <stdio.h>
#include <stdlib.h>

#include "sparsefold.h"

static void require(int condition, const char* message) {
    if (condition) return;
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(sparsefold_status status) { require(status == SPARSEFOLD_OK, sparsefold_last_error()); }

static void* allocate(size_t count, size_t size) {
    void* memory = calloc(count + 1, size);
    require(memory != NULL, "out of memory");
    return memory;
}

int main(int argc, char** argv) {
    require(argc >= 3 && argc <= 5, "usage: label MODEL.safetensors SCAN [DEVICE [COLUMNS]]");
    sparsefold_network* network;
    check(sparsefold_network_load(argv[1], argv[3], SPARSEFOLD_AS_EXPORTED, 0, &network));
    const sparsefold_network_info* info = sparsefold_network_describe(network);

    sparsefold_cloud* scan;
    check(sparsefold_cloud_read(argv[2], argc == 5 ? strtoul(argv[4], NULL, 10) : 0, NULL, &scan));
    const size_t count = scan->count;
    sparsefold_results* results;
    check(sparsefold_network_run_cloud(network, NULL, scan, &results));

    // A segmentation model writes a score for each of its input's voxels and each class.
    const sparsefold_output* output = sparsefold_results_output(results, 0);
    const sparsefold_tensor* features = output->features;
    require(output->kind == SPARSEFOLD_SPARSE && features->shape[1] == info->classes, "the model does not score classes");
    float* scores = allocate(features->elements, sizeof(float));
    int32_t* voxels = allocate(count, sizeof(int32_t));
    check(sparsefold_results_download(results, features, SPARSEFOLD_F32, scores, features->elements));
    check(sparsefold_results_download(results, sparsefold_results_point_voxels(results), SPARSEFOLD_I32, voxels, count));

    size_t* totals = allocate(info->classes, sizeof(size_t));
    size_t labelled = 0;
    for (size_t point = 0; point < count; point++) {
        if (voxels[point] < 0) continue;
        require((size_t)voxels[point] < features->shape[0], "the model does not keep its input's voxels");
        const float* row = scores + (size_t)voxels[point] * info->classes;
        size_t best = 0;
        for (size_t label = 1; label < info->classes; label++)
            if (row[label] > row[best]) best = label;
        totals[best]++, labelled++;
    }
    const size_t capped = sparsefold_results_capped_points(results);
    if (labelled < count)
        fprintf(stderr, "warning: %zu points are outside the range or not finite, and %zu are past the cap on voxels\n",
                count - labelled - capped, capped);
    printf("%zu points in %zu voxels on %s\n", count, features->shape[0], info->device);
    for (size_t label = 0; label < info->classes; label++) printf("%s: %zu\n", info->class_names[label], totals[label]);

    free(totals), free(voxels), free(scores);
    sparsefold_cloud_free(scan);
    sparsefold_results_free(results);
    sparsefold_network_free(network);
    return 0;
}
