/* sparsefold's C interface, which docs/c.md describes.
 *
 * Generated from crates/c/src by cbindgen. `UPDATE_HEADER=1 cargo test -p sparsefold-c` writes it anew. */

#ifndef SPARSEFOLD_H
#define SPARSEFOLD_H

#include <stddef.h>
#include <stdint.h>

// ONNX Runtime's own.
struct OrtApiBase;
struct OrtSessionOptions;
struct OrtStatus;

// The first number of the version that this header belongs to.
#define SPARSEFOLD_VERSION_MAJOR 0

// The second.
#define SPARSEFOLD_VERSION_MINOR 1

// The third.
#define SPARSEFOLD_VERSION_PATCH 0

// The place among a pipeline's counts of a flag: 1 if the scan did not fit the bounds, so that rows are missing, or else 0.
#define SPARSEFOLD_COUNT_OVERFLOWED 0

// The same for whether the model's cap on voxels left some out, as it did in training.
#define SPARSEFOLD_COUNT_CAPPED 1

// The place of the rows of the network's input.
#define SPARSEFOLD_COUNT_INPUT_ROWS 2

// The place of the first output's rows, which those of the others follow.
#define SPARSEFOLD_COUNT_OUTPUT_ROWS 3

// A model on a device. Any number of threads may run it at once.
typedef struct sparsefold_network sparsefold_network;

// Settings for loading a network. They are copied, so they may be freed or changed afterwards.
typedef struct sparsefold_options sparsefold_options;

// A network with a row bound, prepared for one form of input on one stream. One thread may use it at a time.
typedef struct sparsefold_pipeline sparsefold_pipeline;

// The outputs of one run. Everything that they point to lasts until they are freed.
typedef struct sparsefold_results sparsefold_results;

// How a call ended. Later versions may add other failures.
typedef int32_t sparsefold_status;

// Where some of the caller's data lies.
typedef int32_t sparsefold_memory;

// The type of a point's field, which is little-endian. The numbers are those of ROS's `PointField`.
typedef int32_t sparsefold_field_type;

// Where one of a point's values lies. It need not be aligned.
typedef struct sparsefold_field {
    // The bytes before it.
    size_t offset;
    // Its type.
    sparsefold_field_type datatype;
} sparsefold_field;

// A scan whose points are records of one size, as those of a ROS `PointCloud2` are. The caller may fill one in.
typedef struct sparsefold_cloud {
    // `count` records of `stride` bytes.
    const void *data;
    // Where those lie.
    sparsefold_memory memory;
    // The number of points.
    size_t count;
    // The bytes from one to the next.
    size_t stride;
    // The number of values that the model gets of each.
    size_t columns;
    // The field of each of those, in host memory: x, y, z, and then the others in the model's order.
    const struct sparsefold_field *fields;
} sparsefold_cloud;

// Gets one warning, in UTF-8 and with no line end. The text lasts only during the call.
typedef void (*sparsefold_log)(void *user, const char *message);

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

// Returns so many bytes of the network's device, aligned to 16, or null. `cudaMalloc` would do.
typedef void *(*sparsefold_allocate)(void *user, size_t bytes);

// Takes such memory back. Work on it may still be queued, so like `cudaFree` it must wait for that before any reuse.
typedef void (*sparsefold_release)(void *user, void *memory, size_t bytes);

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

// In host memory, which is free again when the call returns.
#define SPARSEFOLD_HOST 0

// On the network's device. It must not change until the stream has done the call's work.
#define SPARSEFOLD_DEVICE 1

// `int8_t`.
#define SPARSEFOLD_FIELD_INT8 1

// `uint8_t`.
#define SPARSEFOLD_FIELD_UINT8 2

// `int16_t`.
#define SPARSEFOLD_FIELD_INT16 3

// `uint16_t`.
#define SPARSEFOLD_FIELD_UINT16 4

// `int32_t`.
#define SPARSEFOLD_FIELD_INT32 5

// `uint32_t`.
#define SPARSEFOLD_FIELD_UINT32 6

// `float`.
#define SPARSEFOLD_FIELD_FLOAT32 7

// `double`, which is rounded to `float`.
#define SPARSEFOLD_FIELD_FLOAT64 8

// `[rows][channels]`, with a row for each row of the coords.
#define SPARSEFOLD_SPARSE 0

// `[batch][channels]`.
#define SPARSEFOLD_POOLED 1

// `[batch][channels][..grid]`.
#define SPARSEFOLD_DENSE_CHANNELS_FIRST 2

// `[batch][..grid][channels]`.
#define SPARSEFOLD_DENSE_CHANNELS_LAST 3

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

// Reads a point-cloud file in any format that `sparsefold run` reads, and makes `*cloud`, which is null after a failure.
//
// It has the finite points as rows of `float`: x, y and z in metres as seen from `origin`, and then the intensity, the
// ring and any unnamed columns. `origin` is in the file's coordinates, or null for zero. `columns` is the number of
// values that each point of a raw `.bin` file has, or 0 for KITTI's and nuScenes'.
//
// # Safety
//
// `path` is terminated, `origin` is null or has three values, and `cloud` is writable.
sparsefold_status sparsefold_cloud_read(const char *path,
                                        size_t columns,
                                        const double *origin,
                                        struct sparsefold_cloud **cloud);

// Frees a cloud that `sparsefold_cloud_read` made, unless it is null.
//
// # Safety
//
// No other call uses it now or later.
void sparsefold_cloud_free(struct sparsefold_cloud *cloud);

// Sends the whole process's warnings to `log`, which gets `user`. With null they go to standard error again.
//
// When this returns, the earlier callback is no longer running.
//
// # Safety
//
// Several threads may call `log` at once, and it calls nothing of sparsefold's.
void sparsefold_set_log(sparsefold_log log, void *user);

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

// The same with options, which may be null. With kernels among them, `SPARSEFOLD_AS_EXPORTED` is their type, and a
// null `device` the first of their vendor.
//
// # Safety
//
// As for `sparsefold_network_load`, and no other call changes the options meanwhile.
sparsefold_status sparsefold_network_load_with(const char *path,
                                               const char *device,
                                               sparsefold_dtype dtype,
                                               size_t row_bound,
                                               const struct sparsefold_options *options,
                                               struct sparsefold_network **network);

// As `sparsefold_network_load`, for a file's contents, which are not needed afterwards.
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

// The same with options, which may be null.
//
// # Safety
//
// As for `sparsefold_network_from_bytes`, and no other call changes the options meanwhile.
sparsefold_status sparsefold_network_from_bytes_with(const void *bytes,
                                                     size_t size,
                                                     const char *device,
                                                     sparsefold_dtype dtype,
                                                     size_t row_bound,
                                                     const struct sparsefold_options *options,
                                                     struct sparsefold_network **network);

// Tells how many bytes of the device the network's weights, recordings, pipelines and results hold now, and the most
// that they and its runs ever did. Either place may be null.
//
// # Safety
//
// The network has not been freed, and the places are writable.
sparsefold_status sparsefold_network_memory(const struct sparsefold_network *network,
                                            size_t *bytes,
                                            size_t *peak_bytes);

// A description that lasts as long as the network, or null if that is null.
//
// # Safety
//
// The network has not been freed.
const struct sparsefold_network_info *sparsefold_network_describe(const struct sparsefold_network *network);

// Frees a network, unless it is null. Its results and pipelines stay valid.
//
// # Safety
//
// No other call uses it now or later, and the work of its runs has finished.
void sparsefold_network_free(struct sparsefold_network *network);

// Adds sparsefold's nodes to the options of an ONNX Runtime session, and returns null or that runtime's kind of error.
//
// `base` is `OrtGetApiBase()`. The options' entries "sparsefold.device" and "sparsefold.threads" say where the nodes
// compute, and must be set first.
//
// # Safety
//
// Both pointers are the runtime's, and no other thread uses the options meanwhile.
struct OrtStatus *sparsefold_register_onnx(struct OrtSessionOptions *options,
                                           const struct OrtApiBase *base);

// Makes `*options`, with nothing set.
//
// # Safety
//
// `options` is writable.
sparsefold_status sparsefold_options_create(struct sparsefold_options **options);

// Changes one setting of the policy, such as "threads" to "2", or "deterministic" to "on".
//
// The names and values are those of the environment's variables, in lower case and without `SPARSEFOLD_`.
//
// # Safety
//
// The strings are terminated, and no other call uses the options meanwhile.
sparsefold_status sparsefold_options_set_policy(struct sparsefold_options *options,
                                                const char *name,
                                                const char *value);

// Takes all of the network's device memory from two functions, which get `user`.
//
// The library recycles blocks, so it calls them seldom. All is released once the network, its pipelines and its
// results have been freed.
//
// # Safety
//
// The functions do as their types say until then, on any thread, and call nothing of sparsefold's. No other call uses
// the options meanwhile.
sparsefold_status sparsefold_options_set_allocator(struct sparsefold_options *options,
                                                   sparsefold_allocate allocate,
                                                   sparsefold_release release,
                                                   void *user);

// Reads a bundle that `sparsefold compile --model` wrote. The network then needs no compiler and no writable disk.
//
// # Safety
//
// `path` is terminated, and no other call uses the options meanwhile.
sparsefold_status sparsefold_options_set_kernels(struct sparsefold_options *options,
                                                 const char *path);

// Frees options, unless they are null.
//
// # Safety
//
// No other call uses them now or later.
void sparsefold_options_free(struct sparsefold_options *options);

// Makes `*pipeline`, for clouds of up to `most_points` points that have the layout and the kind of memory of `typical`.
//
// This is the warm-up. It loads every kernel, takes all the memory, chooses plans for the size of `typical`, runs that,
// and waits. The network must have a row bound, and may be freed before the pipeline.
//
// # Safety
//
// The cloud is as it says, and `pipeline` is writable. The stream is the device's, is not being captured now, and
// outlives the pipeline.
sparsefold_status sparsefold_pipeline_for_clouds(const struct sparsefold_network *network,
                                                 void *stream,
                                                 const struct sparsefold_cloud *typical,
                                                 size_t most_points,
                                                 struct sparsefold_pipeline **pipeline);

// The same for voxels, whose kind of memory, type and grid are those of a typical scan. The arguments are as for
// `sparsefold_network_run`.
//
// # Safety
//
// As for `sparsefold_pipeline_for_clouds`, and the arrays have their sizes.
sparsefold_status sparsefold_pipeline_for_voxels(const struct sparsefold_network *network,
                                                 void *stream,
                                                 sparsefold_memory memory,
                                                 size_t rows,
                                                 const int32_t *coords,
                                                 const void *features,
                                                 sparsefold_dtype dtype,
                                                 uint32_t batch,
                                                 const uint32_t *shape,
                                                 struct sparsefold_pipeline **pipeline);

// Queues a scan of `count` points on the pipeline's stream. On a GPU it allocates nothing.
//
// With input in device memory it does not wait either, so the stream may be being captured. `live` may then point to
// a count in device memory: only so many of the points are used, as it stands when the work runs. Otherwise it is null.
//
// # Safety
//
// `data` has `count` records, in the layout and the memory that the pipeline was made for. No other stream uses the
// pipeline's results until this scan's work has finished.
sparsefold_status sparsefold_pipeline_queue_cloud(struct sparsefold_pipeline *pipeline,
                                                  size_t count,
                                                  const void *data,
                                                  const int32_t *live);

// The same for `rows` voxels.
//
// # Safety
//
// As for `sparsefold_pipeline_queue_cloud`, with arrays of `rows` rows.
sparsefold_status sparsefold_pipeline_queue_voxels(struct sparsefold_pipeline *pipeline,
                                                   size_t rows,
                                                   const int32_t *coords,
                                                   const void *features,
                                                   const int32_t *live);

// Where each scan leaves its results, or null if the pipeline is. They belong to it, and their addresses never change.
//
// Coords and sparse features have as many rows as the bound allows. `sparsefold_results_counts` says how many count.
//
// # Safety
//
// The pipeline has not been freed.
const struct sparsefold_results *sparsefold_pipeline_results(const struct sparsefold_pipeline *pipeline);

// Frees a pipeline with its results, unless it is null.
//
// # Safety
//
// No other call uses it now or later, its work has finished, and no graph that captured it is launched again.
void sparsefold_pipeline_free(struct sparsefold_pipeline *pipeline);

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

// A pipeline's flags and row counts: `int32_t` at the places `SPARSEFOLD_COUNT_*`. Null for the results of a run.
//
// # Safety
//
// The results have not been freed.
const struct sparsefold_tensor *sparsefold_results_counts(const struct sparsefold_results *results);

// The points that lie within the model's range, and have no voxel only because of its cap on voxels.
//
// A pipeline has a flag among its counts instead.
//
// # Safety
//
// The results have not been freed.
size_t sparsefold_results_capped_points(const struct sparsefold_results *results);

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

// Copies the first `rows` rows of one of the results' tensors into the caller's buffer, as `dtype`.
//
// For host memory it waits. For device memory, which must be aligned to 16 bytes, it only queues the copy on the results'
// stream and allocates nothing, so it can be captured.
//
// # Safety
//
// The results have not been freed, their stream still exists, and `buffer` has room for those rows.
sparsefold_status sparsefold_results_copy(const struct sparsefold_results *results,
                                          const struct sparsefold_tensor *tensor,
                                          size_t rows,
                                          sparsefold_dtype dtype,
                                          sparsefold_memory memory,
                                          void *buffer);

// Frees the results of a run, unless they are null. Work that is already queued on their stream may still read them.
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
// A model that labels each point by its surroundings gets a voxel for every point within its range. Any other keeps
// its cap on voxels: `sparsefold_results_capped_points` counts the points that this leaves out, and the first such
// scan gives a warning.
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

// The same for points of any stride, with fields of any type at any offsets.
//
// # Safety
//
// As for `sparsefold_network_run`, and the cloud is as it says.
sparsefold_status sparsefold_network_run_cloud(const struct sparsefold_network *network,
                                               void *stream,
                                               const struct sparsefold_cloud *cloud,
                                               struct sparsefold_results **results);

// Runs a typical scan until the network has loaded its kernels, recorded its work for `stream` and taken its memory,
// and waits. Later scans on that stream are then as quick as any, unless they are over an eighth larger.
//
// # Safety
//
// As for `sparsefold_network_run_cloud`.
sparsefold_status sparsefold_network_warm_up(const struct sparsefold_network *network,
                                             void *stream,
                                             const struct sparsefold_cloud *typical);

// Why this thread's last failed call failed, in UTF-8. It is never null, and lasts until the thread's next failure.
const char *sparsefold_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SPARSEFOLD_H */
