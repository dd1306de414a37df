// Many sums over a block's threads, in a fixed order. sums.py adds up those of the blocks.
// Defined when compiled: THREAD_BITS and MOST_SUMS.
#pragma once
#include "amplitude.cuh"

constexpr int THREADS = 1 << THREAD_BITS, WARPS = THREADS / 32;

// `tallies` is shared memory, with a number for each slot and warp.
template <typename Number> INLINE void tally(Number* tallies, int slot, Number value) {
  UNROLL for (int lane = 16; lane; lane /= 2) value += __shfl_xor_sync(~0u, value, lane);
  if (threadIdx.x % 32 == 0) tallies[slot * WARPS + threadIdx.x / 32] = value;
}

template <typename Number> INLINE void publish(const Number* tallies, int num_slots, double* parts) {
  __syncthreads();
  for (int slot = threadIdx.x; slot < num_slots; slot += THREADS) {
    double total = 0;
    UNROLL for (int warp = 0; warp < WARPS; warp++) total += tallies[slot * WARPS + warp];
    parts[i64(slot) * gridDim.x + blockIdx.x] = total;
  }
}
