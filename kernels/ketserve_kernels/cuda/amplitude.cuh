// Complex arithmetic in the precision Real, which is defined when the source is compiled.
#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")

typedef unsigned u32;
typedef long long i64;

struct alignas(2 * sizeof(Real)) Amplitude {
  Real re, im;
};

// In both products, each part of y is last read by the operation that may overwrite it, which saves moving registers.
INLINE Amplitude times(Amplitude x, Amplitude y) {
  return {fma(x.re, y.re, -x.im * y.im), fma(x.re, y.im, x.im * y.re)};
}

INLINE Amplitude times_plus(Amplitude x, Amplitude y, Amplitude z) {
  return {fma(x.re, y.re, fma(-x.im, y.im, z.re)), fma(x.re, y.im, fma(x.im, y.re, z.im))};
}

INLINE Amplitude times_plus(Real x, Amplitude y, Amplitude z) { return {fma(x, y.re, z.re), fma(x, y.im, z.im)}; }

INLINE Amplitude plus(Amplitude x, Amplitude y) { return {x.re + y.re, x.im + y.im}; }

INLINE Amplitude select(bool condition, Amplitude x, Amplitude y) {
  return {condition ? x.re : y.re, condition ? x.im : y.im};
}

INLINE bool has_bit(u32 mask, int bit) {
  u32 masked = mask & 1u << bit;
#ifdef __CUDA_ARCH__
  // Hidden from the first optimiser, which would make three instructions of it. The second tests seven bits in one.
  asm("and.b32 %0, %1, %2;" : "=r"(masked) : "r"(mask), "r"(1u << bit));
#endif
  return masked;
}

INLINE double chance(Amplitude x) { return fma(double(x.re), double(x.re), double(x.im) * double(x.im)); }
