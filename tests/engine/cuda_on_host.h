// Just enough of CUDA for a host compiler to run the real kernels.
// A block's threads are coroutines that take turns, each running until it reaches a barrier.
#include <ucontext.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

using std::fabs, std::fma, std::fmax;

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, gridDim;

template <typename To, typename From> To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clzll(long long bits) { return __builtin_clzll(bits); }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) {
  return (unsigned __int128)x * y >> 64;
}

namespace host {
constexpr int MOST_THREADS = 512, STACK_BYTES = 1 << 17;
static ucontext_t scheduler, contexts[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static std::function<void()> body;
static bool finished, turns[MOST_THREADS];

static void run_thread() {
  body();
  finished = true;
}

// Odd blocks run their threads backwards, so that a missing barrier shows whichever way the data flows.
static void run_block(int threads) {
  std::vector<bool> done(threads);
  for (int thread = 0; thread < threads; thread++) {
    turns[thread] = false;
    getcontext(&contexts[thread]);
    contexts[thread].uc_stack.ss_sp = stacks[thread];
    contexts[thread].uc_stack.ss_size = STACK_BYTES;
    contexts[thread].uc_link = &scheduler;
    makecontext(&contexts[thread], run_thread, 0);
  }
  for (int left = threads; left;) {
    for (int turn = 0; turn < threads; turn++) {
      threadIdx.x = blockIdx.x % 2 ? threads - 1 - turn : turn;
      if (done[threadIdx.x]) continue;
      finished = false;
      swapcontext(&scheduler, &contexts[threadIdx.x]);
      done[threadIdx.x] = finished;
      left -= finished;
    }
  }
}

template <typename... Parameters, size_t... Places>
void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Places...>) {
  kernel(*static_cast<Parameters*>(arguments[Places])...);
}

template <typename... Parameters>
void launch(void (*kernel)(Parameters...), int blocks, int threads, void** arguments) {
  body = [=] { call(kernel, arguments, std::index_sequence_for<Parameters...>{}); };
  gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block(threads);
}
}  // namespace host

inline void __syncthreads() { swapcontext(&host::contexts[threadIdx.x], &host::scheduler); }

// Every thread of a block shuffles at the same point, so barriers can stand in for a warp's lockstep.
// Two sets of values take turns, since one thread may reach the next shuffle before another has read.
inline double __shfl_xor_sync(unsigned, double value, int lanes) {
  static double values[2][host::MOST_THREADS];
  const bool turn = host::turns[threadIdx.x] ^= 1;
  values[turn][threadIdx.x] = value;
  __syncthreads();
  return values[turn][threadIdx.x ^ lanes];
}

#define EXPORT(kernel)                                                         \
  extern "C" void launch_##kernel(int blocks, int threads, void** arguments) { \
    host::launch(kernel, blocks, threads, arguments);                          \
  }
