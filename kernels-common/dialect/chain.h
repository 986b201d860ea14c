// A chain of post-operations, and the store that ends it.
//
// The host sets OUTPUT_TYPE; STEPS, which is 3, 8 or 32; and a byte for each step in CODES0 to CODES3, lowest
// first. A byte holds an operation of constants.h, and the type that the operation reads or rounds to.
// Each step has three arguments: a tensor that is aligned to 16 bytes, and two numbers. A null tensor makes its
// step change nothing, so that the usual chains can share a kernel.

#pragma once

#include "common.h"
#include "element.h"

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

DEVICE int operation_of(int code) { return code % (1 << OPERATION_BITS); }
DEVICE int type_of(int code) { return code >> OPERATION_BITS; }

DEVICE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }

// Comparisons are written so that NaN passes through.
DEVICE float after_step(int operation, int type, bool has_tensor, float term, float a, float b, float x) {
    switch (operation) {
    case BIAS: return x + term;
    case SCALE: return has_tensor ? x * term : x;
    case NORMALIZE: return x * rsqrt(term + a);
    case MULTIPLY_BY: return x * a;
    case RESIDUAL: return fma(term, a, x);
    case PRODUCT: return x * term;
    case PRELU: return x < 0.0f ? x * term : x;
    case AT_LEAST: return x < a ? a : x;
    case LEAKY_RELU: return x < 0.0f ? x * a : x;
    case GELU: return 0.5f * x * (1.0f + erf(x * 0.70710678f));
    // (1 + tanh(u)) / 2 is sigmoid(2 u).
    case GELU_TANH: return x * sigmoid(1.59576912f * x * (1.0f + 0.044715f * x * x));
    case SILU: return x * sigmoid(x);
    case SIGMOID: return sigmoid(x);
    case ELU: return x < 0.0f ? a * expm1(x) : x;
    case TANH: return tanh(x);
    case CLAMP: return x < a ? a : x > b ? b : x;
    case ROUND: return widen_as(type, narrow_as(type, x));
    default: return x;
    }
}

// The derivative of a step at `x`. At a kink it is PyTorch's.
DEVICE float slope_of_step(int operation, bool has_tensor, float term, float a, float b, float x) {
    switch (operation) {
    case SCALE: return has_tensor ? term : 1.0f;
    case NORMALIZE: return rsqrt(term + a);
    case MULTIPLY_BY: return a;
    case PRODUCT: return term;
    case PRELU: return x > 0.0f ? 1.0f : term;
    case AT_LEAST: return x <= a ? 0.0f : 1.0f;
    case LEAKY_RELU: return x > 0.0f ? 1.0f : a;
    case GELU: return 0.5f * (1.0f + erf(x * 0.70710678f)) + 0.39894228f * x * exp(-0.5f * x * x);
    case GELU_TANH: {
        const float gate = sigmoid(1.59576912f * x * (1.0f + 0.044715f * x * x));
        return gate + gate * (1.0f - gate) * x * 1.59576912f * (1.0f + 0.134145f * x * x);
    }
    case SILU: return sigmoid(x) * (1.0f + x * (1.0f - sigmoid(x)));
    case SIGMOID: return sigmoid(x) * (1.0f - sigmoid(x));
    case ELU: return x <= 0.0f ? a * exp(x) : 1.0f;
    case TANH: return 1.0f - tanh(x) * tanh(x);
    case CLAMP: return x >= a && x <= b ? 1.0f : 0.0f;
    default: return 1.0f;
    }
}

// A chain's work on `count` values, one or four, from element `at`, which is in `channel`. A kernel may take the
// stages apart: to fetch a channel's terms once for many rows, or to have several rows' loads in flight at once.
enum Stage { FETCH_CHANNELS = 1, FETCH_ELEMENTS = 2, COMPUTE = 4, ALL_STAGES = 7, DIFFERENTIATE = 8 };

// What each step has fetched, and the gradients that pass back through the chain.
typedef struct {
    float of[STEPS][4], gradients[4];
} Terms;

DEVICE void take_step(int code, GLOBAL const Byte* tensor, float a, float b, int stages, bool exists, u64 at,
                      uint channel, int count, float* terms, float* values, float* gradients) {
    const int operation = operation_of(code), type = type_of(code);
    const bool by_channel = operation == BIAS || operation == SCALE || operation == NORMALIZE || operation == PRELU;
    const bool by_element = operation == RESIDUAL || operation == PRODUCT;
    if (stages & (by_channel ? FETCH_CHANNELS : by_element ? FETCH_ELEMENTS : 0))
        fetch_as(type, count, exists && tensor != 0, OPTIONAL(tensor) + (by_channel ? channel : at) * size_of(type),
                 terms);
    UNROLL for (int i = 0; i < 4; i++) {
        if (!(stages & COMPUTE && i < count)) continue;
        const float term = by_channel || by_element ? terms[i] : 0.0f;
        if (stages & DIFFERENTIATE) {
            // Where a step is flat, not even an infinite gradient passes.
            const float slope = slope_of_step(operation, tensor != 0, term, a, b, values[i]);
            gradients[i] = slope == 0.0f ? 0.0f : slope * gradients[i];
        }
        values[i] = after_step(operation, type, tensor != 0, term, a, b, values[i]);
    }
}

#define STEP_CODE(word, i) (int)((u64)CODES##word >> 8 * i & 255)
#define TAKE_STEP(word, i) \
    if (STEP_CODE(word, i)) \
        take_step(STEP_CODE(word, i), STEP_ARGUMENTS(word, i) stages, exists, at, channel, count, \
                  terms->of[8 * word + i], values, terms->gradients);

// Computing ends in the store. Unless the elements exist, no memory is touched.
DEVICE void run_chain(CHAIN_PARAMETERS, int stages, bool exists, u64 at, uint channel, int count, Terms* terms,
                      float* values) {
    EACH_STEP(TAKE_STEP)
    if (stages & COMPUTE && !(stages & DIFFERENTIATE) && exists)
        store_as(OUTPUT_TYPE, count, values, output + at * size_of(OUTPUT_TYPE));
}

DEVICE void finish_chain(CHAIN_PARAMETERS, u64 at, uint channel, int count, float* values) {
    Terms terms;
    run_chain(CHAIN, ALL_STAGES, true, at, channel, count, &terms, values);
}

// Turns the gradients of the chain's results into those of the values that enter it. It stores nothing.
DEVICE void pass_back(CHAIN_PARAMETERS, bool exists, u64 at, uint channel, int count, float* values, float* gradients) {
    Terms terms;
    UNROLL for (int i = 0; i < 4; i++) terms.gradients[i] = i < count ? gradients[i] : 0.0f;
    run_chain(CHAIN, ALL_STAGES | DIFFERENTIATE, exists, at, channel, count, &terms, values);
    UNROLL for (int i = 0; i < 4; i++)
        if (i < count) gradients[i] = terms.gradients[i];
}
