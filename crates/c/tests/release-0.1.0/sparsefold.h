/* sparsefold's C interface, which docs/c.md describes.
 *
 * Generated from crates/c/src by cbindgen. `UPDATE_HEADER=1 cargo test -p sparsefold-c` writes it anew. */

#ifndef SPARSEFOLD_H
#define SPARSEFOLD_H

#include <stddef.h>
#include <stdint.h>

// A model on a device. Any number of threads may run it at once.
typedef struct sparsefold_network sparsefold_network;

// The outputs of one run. Everything that they point to lasts until they are freed.
typedef struct sparsefold_results sparsefold_results;

// How a call ended. Later versions may add other failures.
typedef int32_t sparsefold_status;

// The type of a tensor's elements.
typedef int32_t sparsefold_dtype;

// What a network reads and writes.
typedef struct sparsefold_network_info {
    // Where it runs, such as "cuda:0".
    const char *device;
    // The type in which it computes.
    sparsefold_dtype dtype;
    // The axes of its input's grid.
    size_t axes;
    // The channels of its input.
    size_t channels;
    // The columns that points need, or 0 if the model was exported without a voxeliser.
    size_t point_columns;
    // The number of its outputs.
    size_t outputs;
    // Their names.
    const char *const *output_names;
    // The number of classes that the model names, which may be 0.
    size_t classes;
    // Their names.
    const char *const *class_names;
} sparsefold_network_info;

// How an output's features are laid out.
typedef int32_t sparsefold_output_kind;

// A row-major array on the network's device.
typedef struct sparsefold_tensor {
    // A device pointer, for work on the run's stream or after it. Under OpenCL it is a `cl_mem`.
    const void *data;
    // The type of the elements.
    sparsefold_dtype dtype;
    // The number of dimensions.
    size_t rank;
    // The extent of each.
    const size_t *shape;
    // The number of elements.
    size_t elements;
} sparsefold_tensor;

// One of a network's outputs.
typedef struct sparsefold_output {
    // The layout of its features.
    sparsefold_output_kind kind;
    // Its values.
    const struct sparsefold_tensor *features;
    // Its active sites: `[rows][1 + axes]` of `int32_t`.
    const struct sparsefold_tensor *coords;
    // The cells of their grid on each axis.
    const uint32_t *grid;
} sparsefold_output;

// Where a run's input lies.
typedef int32_t sparsefold_memory;

// When a network is loaded: the type in which it was exported.
#define SPARSEFOLD_AS_EXPORTED 0

// IEEE single precision.
#define SPARSEFOLD_F32 1

// IEEE half precision.
#define SPARSEFOLD_F16 2

// bfloat16.
#define SPARSEFOLD_BF16 3

// `int32_t`.
#define SPARSEFOLD_I32 4

// `[rows][channels]`, with a row for each row of the coords.
#define SPARSEFOLD_SPARSE 0

// `[batch][channels]`.
#define SPARSEFOLD_POOLED 1

// `[batch][channels][..grid]`.
#define SPARSEFOLD_DENSE_CHANNELS_FIRST 2

// `[batch][..grid][channels]`.
#define SPARSEFOLD_DENSE_CHANNELS_LAST 3

// In host memory, which is free again when the call returns.
#define SPARSEFOLD_HOST 0

// On the network's device. It must not change until the stream has done the run's work.
#define SPARSEFOLD_DEVICE 1

// It succeeded.
#define SPARSEFOLD_OK 0

// An argument, a model's file or an environment variable is wrong.
#define SPARSEFOLD_INVALID 1

// The device's driver or compiler is missing.
#define SPARSEFOLD_UNAVAILABLE 2

// Host or device memory ran out.
#define SPARSEFOLD_OUT_OF_MEMORY 3

// The device's driver or compiler failed.
#define SPARSEFOLD_DEVICE_FAILURE 4

// sparsefold has a fault of its own.
#define SPARSEFOLD_INTERNAL 5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *sparsefold_version(void);

// Loads an exported model's file onto a device, to compute in `dtype`, and waits for its weights.
//
// `device` is "cpu", "cuda:N", "hip:N" or "opencl:N", or null for the best. A `row_bound` makes room for so many rows
// at every layer, and a scan that needs more is refused. With 0 the room grows as scans need it. After a failure
// `*network` is null.
//
// # Safety
//
// The strings are terminated, and `network` is writable.
sparsefold_status sparsefold_network_load(const char *path,
                                          const char *device,
                                          sparsefold_dtype dtype,
                                          size_t row_bound,
                                          struct sparsefold_network **network);

// The same for a file's contents, which are not needed afterwards.
//
// # Safety
//
// `bytes` has `size` bytes, `device` is null or terminated, and `network` is writable.
sparsefold_status sparsefold_network_from_bytes(const void *bytes,
                                                size_t size,
                                                const char *device,
                                                sparsefold_dtype dtype,
                                                size_t row_bound,
                                                struct sparsefold_network **network);

// A description that lasts as long as the network, or null if that is null.
//
// # Safety
//
// The network has not been freed.
const struct sparsefold_network_info *sparsefold_network_describe(const struct sparsefold_network *network);

// Frees a network, unless it is null. Its results stay valid.
//
// # Safety
//
// No other call uses it now or later, and the work of its runs has finished.
void sparsefold_network_free(struct sparsefold_network *network);

// An output, in the order of the network's `output_names`; or null if there is no such output.
//
// # Safety
//
// The results have not been freed.
const struct sparsefold_output *sparsefold_results_output(const struct sparsefold_results *results,
                                                          size_t index);

// Each point's row in the network's input, or -1 if it has none: `[count]` of `int32_t`. Null for a run on voxels.
//
// # Safety
//
// The results have not been freed.
const struct sparsefold_tensor *sparsefold_results_point_voxels(const struct sparsefold_results *results);

// Waits for the run's stream, and copies one of the results' tensors to host memory as `dtype`.
//
// That is the tensor's own type, or for floats any float type. `capacity` counts elements of it.
//
// # Safety
//
// The results have not been freed, their stream still exists, and `host` has room for `capacity` elements.
sparsefold_status sparsefold_results_download(const struct sparsefold_results *results,
                                              const struct sparsefold_tensor *tensor,
                                              sparsefold_dtype dtype,
                                              void *host,
                                              size_t capacity);

// Frees results, unless they are null. Work that is already queued on their stream may still read them.
//
// # Safety
//
// No other call uses them now or later, and no other stream does.
void sparsefold_results_free(struct sparsefold_results *results);

// Runs a network on `rows` voxels, and makes `*results`, which is null after a failure.
//
// `coords` is `[rows][1 + axes]`: a batch index below `batch`, and a cell of a grid with `shape[axes]` cells.
// `features` is `[rows][channels]`, of any float `dtype`. `memory` says where those two lie.
//
// The work goes on `stream`, a `cudaStream_t`, a `hipStream_t` or null, and may not have finished on return.
//
// # Safety
//
// The arrays have those sizes, and `results` is writable. The stream is the device's, is not being captured,
// and is waited for before it is destroyed.
sparsefold_status sparsefold_network_run(const struct sparsefold_network *network,
                                         void *stream,
                                         sparsefold_memory memory,
                                         size_t rows,
                                         const int32_t *coords,
                                         const void *features,
                                         sparsefold_dtype dtype,
                                         uint32_t batch,
                                         const uint32_t *shape,
                                         struct sparsefold_results **results);

// The same for one scan of `[count][columns]` points, which the model's own voxeliser turns into its input.
//
// # Safety
//
// As for `sparsefold_network_run`.
sparsefold_status sparsefold_network_run_points(const struct sparsefold_network *network,
                                                void *stream,
                                                sparsefold_memory memory,
                                                size_t count,
                                                size_t columns,
                                                const float *points,
                                                struct sparsefold_results **results);

// Why this thread's last failed call failed, in UTF-8. It is never null, and lasts until the thread's next failure.
const char *sparsefold_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPARSEFOLD_H */
