// Prefix sums within a work-group.

// The items that one thread of a counting or compacting kernel takes, and those of its work-group.
#define RUN 8
#define BLOCK (RUN * THREADS)

// Returns the sum of the lower threads' values. Every thread calls it, with one scratch array of THREADS
// words, whose last word holds the sum of all the values until the next call.
DEVICE uint sum_below(uint value, LOCAL uint* scratch) {
    uint sum = value;
    BARRIER();
    scratch[THREAD] = sum;
    BARRIER();
    for (uint step = 1; step < THREADS; step *= 4) {
        for (uint i = 1; i < 4; i++)
            if (THREAD >= i * step) sum += scratch[THREAD - i * step];
        BARRIER();
        scratch[THREAD] = sum;
        BARRIER();
    }
    return sum - value;
}
