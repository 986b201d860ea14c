// A chain of post-operations, and the store that ends it.
//
// The host sets OUTPUT_TYPE; STEPS, which is 3, 8 or 32; and a byte for each step in CODES0 to CODES3, lowest
// first. A byte's low half is an operation, and its high half the type that the operation reads or rounds to.
// Each step has three arguments: a tensor that is aligned to 16 bytes, and two numbers. A null tensor makes its
// step change nothing, so that the usual chains can share a kernel.

enum Operation { NOTHING, BIAS, SCALE, MULTIPLY_BY, RESIDUAL, AT_LEAST, LEAKY_RELU, GELU, GELU_TANH, SILU, SIGMOID, CLAMP, ROUND, NORMALIZE };

#define THREE_STEPS(X, word) X(word, 0) X(word, 1) X(word, 2)
#define EIGHT_STEPS(X, word) THREE_STEPS(X, word) X(word, 3) X(word, 4) X(word, 5) X(word, 6) X(word, 7)
#if STEPS == 3
#define EACH_STEP(X) THREE_STEPS(X, 0)
#elif STEPS == 8
#define EACH_STEP(X) EIGHT_STEPS(X, 0)
#else
#define EACH_STEP(X) EIGHT_STEPS(X, 0) EIGHT_STEPS(X, 1) EIGHT_STEPS(X, 2) EIGHT_STEPS(X, 3)
#endif

#define STEP_PARAMETERS(word, i) GLOBAL const Byte* RESTRICT tensor##word##i, float a##word##i, float b##word##i,
#define STEP_ARGUMENTS(word, i) tensor##word##i, a##word##i, b##word##i,
#define CHAIN_PARAMETERS EACH_STEP(STEP_PARAMETERS) GLOBAL Byte* RESTRICT output
#define CHAIN EACH_STEP(STEP_ARGUMENTS) output

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// Comparisons are written so that NaN passes through.
DEVICE float after_step(int operation, int type, bool has_tensor, float term, float a, float b, float x) {
    switch (operation) {
    case BIAS: return x + term;
    case SCALE: return has_tensor ? x * term : x;
    case NORMALIZE: return x * rsqrt(term + a);
    case MULTIPLY_BY: return x * a;
    case RESIDUAL: return fma(term, a, x);
    case AT_LEAST: return x < a ? a : x;
    case LEAKY_RELU: return x < 0.0f ? x * a : x;
    case GELU: return 0.5f * x * (1.0f + erf(x * 0.70710678f));
    // (1 + tanh(u)) / 2 is sigmoid(2 u).
    case GELU_TANH: return x * sigmoid(1.59576912f * x * (1.0f + 0.044715f * x * x));
    case SILU: return x * sigmoid(x);
    case SIGMOID: return sigmoid(x);
    case CLAMP: return x < a ? a : x > b ? b : x;
    case ROUND: return widen_as(type, narrow_as(type, x));
    default: return x;
    }
}

// A chain's work on `count` values, one or four, from element `at`, which is in `channel`. A kernel may take the
// stages apart: to fetch a channel's terms once for many rows, or to have several rows' loads in flight at once.
enum Stage { FETCH_CHANNELS = 1, FETCH_ELEMENTS = 2, COMPUTE = 4, ALL_STAGES = 7 };

// What each step has fetched.
typedef struct {
    float of[STEPS][4];
} Terms;

DEVICE void take_step(int code, GLOBAL const Byte* tensor, float a, float b, int stages, bool exists, u64 at, uint channel,
                      int count, float* terms, float* values) {
    const int operation = code & 15, type = code >> 4;
    const bool by_channel = operation == BIAS || operation == SCALE || operation == NORMALIZE, by_element = operation == RESIDUAL;
    if (stages & (by_channel ? FETCH_CHANNELS : by_element ? FETCH_ELEMENTS : 0))
        fetch_as(type, count, exists && tensor != 0, tensor + (by_channel ? channel : at) * size_of(type), terms);
    UNROLL for (int i = 0; i < 4; i++)
        if (stages & COMPUTE && i < count)
            values[i] = after_step(operation, type, tensor != 0, by_channel || by_element ? terms[i] : 0.0f, a, b, values[i]);
}

#define STEP_CODE(word, i) (int)((u64)CODES##word >> 8 * i & 255)
#define TAKE_STEP(word, i) \
    if (STEP_CODE(word, i)) take_step(STEP_CODE(word, i), STEP_ARGUMENTS(word, i) stages, exists, at, channel, count, terms->of[8 * word + i], values);

// Computing ends in the store. Unless the elements exist, no memory is touched.
DEVICE void run_chain(CHAIN_PARAMETERS, int stages, bool exists, u64 at, uint channel, int count, Terms* terms, float* values) {
    EACH_STEP(TAKE_STEP)
    if (stages & COMPUTE && exists) store_as(OUTPUT_TYPE, count, values, output + at * size_of(OUTPUT_TYPE));
}

DEVICE void finish_chain(CHAIN_PARAMETERS, u64 at, uint channel, int count, float* values) {
    Terms terms;
    run_chain(CHAIN, ALL_STAGES, true, at, channel, count, &terms, values);
}
