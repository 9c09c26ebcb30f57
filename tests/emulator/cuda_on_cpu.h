// Enough of CUDA to run a kernel's own text on the CPU. Each thread of a block is a fiber that
// runs until it must wait, so a missing barrier shows in one of the two scheduling orders.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local
#define __expf expf

using std::max;
using std::min;

struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim, gridDim;
constexpr size_t SHARED_CAPACITY = 256 * 1024;
thread_local __align__(16) unsigned char dynamic_shared[SHARED_CAPACITY];

inline double erfcx(double x) {
    if (x > 100) return (1 - (0.5 - (0.75 - 1.875 / (x * x)) / (x * x)) / (x * x)) / (x * sqrt(M_PI));
    return double(expl((long double)x * x) * erfcl(x));
}
inline float erfcxf(float x) { return float(erfcx(x)); }

template <typename To, typename From> To same_bits(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
}
inline float __int_as_float(int bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

namespace emulator {

constexpr size_t STACK_BYTES = 64 * 1024;
enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
enum Outcome { OK, DEADLOCK, SHARED_OVERRUN };

static jmp_buf scheduler, fibers[1024];
static State states[1024];
static unsigned long long exchanged[1024];
static std::function<void()> body;

// Fibers switch by _longjmp, since swapcontext makes a system call each time.
__attribute__((noinline)) inline void leave(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

inline void wait(State barrier) {
    states[threadIdx.x] = barrier;
    leave(fibers[threadIdx.x], scheduler);
}

inline void run_fiber() {
    for (;;) {
        wait(FINISHED);
        body();
    }
}

__attribute__((noinline)) inline void create_fiber(char* stack) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack, 0, STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

// Wake threads [first, last) if every one that has not finished waits at `barrier`.
inline bool release(unsigned first, unsigned last, State barrier) {
    bool waiting = false;
    for (unsigned t = first; t < last; ++t) {
        if (states[t] != barrier && states[t] != FINISHED) return false;
        waiting |= states[t] == barrier;
    }
    for (unsigned t = first; t < last; ++t)
        if (states[t] == barrier) states[t] = READY;
    return waiting;
}

inline bool run_block(bool reversed) {
    const unsigned threads = blockDim.x, warps = (threads + 31) / 32;
    std::fill(states, states + threads, READY);
    do {
        for (unsigned w = 0; w < warps; ++w) {
            const unsigned first = 32 * (reversed ? warps - 1 - w : w);
            const unsigned last = first + 32 < threads ? first + 32 : threads;
            do {
                for (unsigned t = first; t < last; ++t) {
                    threadIdx.x = reversed ? first + last - 1 - t : t;
                    if (states[threadIdx.x] == READY) leave(scheduler, fibers[threadIdx.x]);
                }
            } while (release(first, last, AT_WARP_BARRIER));
        }
    } while (release(0, threads, AT_BLOCK_BARRIER));
    for (unsigned t = 0; t < threads; ++t)
        if (states[t] != FINISHED) return false;
    return true;
}

inline Outcome run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, bool reversed,
                        bool synchronises) {
    static char* stacks = static_cast<char*>(malloc(1024 * STACK_BYTES));
    const size_t watched = shared_bytes + 4096;
    gridDim.x = blocks;
    blockDim.x = threads;
    for (threadIdx.x = 0; synchronises && threadIdx.x < threads; ++threadIdx.x)
        create_fiber(stacks + threadIdx.x * STACK_BYTES);
    for (unsigned b = 0; b < blocks; ++b) {
        blockIdx.x = reversed ? blocks - 1 - b : b;
        memset(dynamic_shared, 0xff, watched);  // reads as NaN
        if (synchronises) {
            if (!run_block(reversed)) return DEADLOCK;
        } else {
            for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) body();
        }
        for (size_t at = shared_bytes; at < watched; ++at)
            if (dynamic_shared[at] != 0xff) return SHARED_OVERRUN;
    }
    return OK;
}

// A parameter's type in NumPy's notation, such as "f4", after "*" for a pointer.
template <typename T> std::string type_code() {
    if constexpr (std::is_pointer_v<T>) {
        return "*" + type_code<std::remove_cv_t<std::remove_pointer_t<T>>>();
    } else {
        const char* kind = std::is_same_v<T, bool>       ? "b"
                           : std::is_floating_point_v<T> ? "f"
                           : std::is_signed_v<T>         ? "i"
                                                         : "u";
        return kind + std::to_string(sizeof(T));
    }
}

template <typename... Parameters> std::string signature(void (*)(Parameters...)) {
    return ((type_code<Parameters>() + " ") + ...);
}

template <typename... Parameters, size_t... I>
void prepare(void (*kernel)(Parameters...), void** values, std::index_sequence<I...>) {
    body = [=] { kernel(*static_cast<Parameters*>(values[I])...); };
}

template <typename... Parameters> void prepare(void (*kernel)(Parameters...), void** values) {
    prepare(kernel, values, std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

inline void __syncthreads() { emulator::wait(emulator::AT_BLOCK_BARRIER); }
inline void __syncwarp() { emulator::wait(emulator::AT_WARP_BARRIER); }

template <typename T> T __shfl_xor_sync(unsigned, T value, int distance) {
    memcpy(&emulator::exchanged[threadIdx.x], &value, sizeof value);
    __syncwarp();
    memcpy(&value, &emulator::exchanged[threadIdx.x ^ distance], sizeof value);
    __syncwarp();
    return value;
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    emulator::exchanged[threadIdx.x] = vote;
    __syncwarp();
    unsigned votes = 0;
    for (unsigned lane = 0; lane < 32; ++lane)
        votes |= emulator::exchanged[threadIdx.x / 32 * 32 + lane] << lane;
    __syncwarp();
    return votes;
}

// Fibers switch only at barriers, so any update is atomic.
template <typename T> T atomicAdd(T* address, T value) {
    return std::exchange(*address, *address + value);
}

#define EXPORT_KERNEL(...)                                                                      \
    extern "C" const char* signature() {                                                        \
        static const std::string codes = emulator::signature(__VA_ARGS__);                      \
        return codes.c_str();                                                                   \
    }                                                                                           \
    extern "C" int launch(void** values, unsigned blocks, unsigned threads, unsigned shared,    \
                          int reversed, int synchronises) {                                     \
        emulator::prepare(__VA_ARGS__, values);                                                 \
        return emulator::run_grid(blocks, threads, shared, reversed, synchronises);             \
    }
