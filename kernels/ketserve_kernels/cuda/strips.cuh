// What the kernels other than the stage kernel share. A block has one thread for each amplitude of a strip.
// Defined when compiled: Real.
#pragma once
#include "amplitude.cuh"

constexpr int STRIP_BITS = 8, STRIP = 1 << STRIP_BITS;
constexpr int CHUNK_BITS = 12, CHUNK = 1 << CHUNK_BITS, STRIPS = CHUNK / STRIP;

#define KERNEL extern "C" __global__ void __launch_bounds__(STRIP)

INLINE i64 thread_number() { return i64(blockIdx.x) * STRIP + threadIdx.x; }

// A complex number in double precision, whatever the state's is.
struct alignas(16) Sum {
  double re, im;
};

INLINE Sum widened(Amplitude x) { return {x.re, x.im}; }

INLINE Sum conjugate(Sum x) { return {x.re, -x.im}; }

INLINE double squared(Sum x) { return fma(x.re, x.re, x.im * x.im); }

INLINE Sum add_product(Sum total, Sum x, Sum y) {
  return {fma(x.re, y.re, fma(-x.im, y.im, total.re)), fma(x.re, y.im, fma(x.im, y.re, total.im))};
}

INLINE double reduce(double x, double y, bool largest) { return largest ? fmax(x, y) : x + y; }

// Sums over the thread bits that are set in `bits`. Threads that have none of them get the totals.
INLINE double reduce_over_threads(double value, u32 bits = STRIP - 1, bool largest = false) {
  __shared__ double values[STRIP];
  u32 summed = 0;
  __syncthreads();  // An earlier call may still be reading.
  for (u32 bit = STRIP / 2; bit; bit /= 2) {
    if (!(bits & bit)) continue;
    if ((threadIdx.x & (summed | bit)) == bit) values[threadIdx.x] = value;
    summed |= bit;
    __syncthreads();
    if (!(threadIdx.x & summed)) value = reduce(value, values[threadIdx.x | bit], largest);
  }
  return value;
}
