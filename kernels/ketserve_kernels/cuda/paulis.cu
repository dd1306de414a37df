// Many Pauli strings in one pass. backend.py in the parent folder describes the arguments.
// A block keeps one tile in shared memory, where every amplitude finds its partner under each string.
// Defined when compiled: Real, THREAD_BITS and MOST_SUMS.
#include "tallies.cuh"

constexpr int OWN_BITS = 4, OWN = 1 << OWN_BITS, TILE_BITS = THREAD_BITS + OWN_BITS;
constexpr int IMAGINARY = 1 << 30;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Real) == 4 ? 768 / THREADS : 512 / THREADS)
#define FOR_EACH_OWN(i) UNROLL for (int i = 0; i < OWN; i++)

extern __shared__ __align__(16) char shared_tile[];

struct Term {
  i64 signs;
  double weight;
  int flips, slot;
};

struct Tiling {
  i64 columns[48];
};

// A thread's amplitudes are THREADS apart in the tile.
struct Place {
  const Tiling& tiling;
  i64 number, origin = 0;

  INLINE Place(const Tiling& tiling, u32 tile) : tiling(tiling), number(i64(tile) << TILE_BITS | threadIdx.x) {
    UNROLL for (int bit = 0; bit < THREAD_BITS; bit++) origin ^= threadIdx.x >> bit & 1 ? tiling.columns[bit] : 0;
    for (int bit = TILE_BITS; tile; bit++, tile /= 2) origin ^= tile & 1 ? tiling.columns[bit] : 0;
  }

  INLINE i64 address(int own) const {
    i64 offset = 0;
    UNROLL for (int bit = 0; bit < OWN_BITS; bit++) offset ^= own >> bit & 1 ? tiling.columns[THREAD_BITS + bit] : 0;
    return origin ^ offset;
  }

  INLINE double weight(const Term& term) const {
    const i64 common = term.signs & number, odd = __popc(u32(common) ^ u32(common >> 32)) & 1;
    return __longlong_as_double(__double_as_longlong(term.weight) ^ odd << 63);
  }
};

INLINE Real sign_along(const Term& term, int own_bit) { return term.signs >> (THREAD_BITS + own_bit) & 1 ? -1 : 1; }

INLINE Amplitude& in_tile(int own, int flips) {
  const u32 first = (threadIdx.x ^ flips & ~IMAGINARY) * sizeof(Amplitude);
  return *reinterpret_cast<Amplitude*>(shared_tile + (first ^ own * THREADS * sizeof(Amplitude)));
}

template <typename Visit> INLINE void for_each_partner(int flips, Visit visit) {
  if (flips & IMAGINARY) {
    FOR_EACH_OWN(i) {
      const Amplitude partner = in_tile(i, flips);
      visit(i, {partner.im, -partner.re});
    }
  } else {
    FOR_EACH_OWN(i) visit(i, in_tile(i, flips));
  }
}

INLINE Real signed_sum(const Real (&values)[OWN], const Term& term) {
  Real sums[OWN / 2];
  UNROLL for (int i = 0; i < OWN / 2; i++) sums[i] = fma(sign_along(term, 3), values[i + OWN / 2], values[i]);
  UNROLL for (int i = 0; i < OWN / 4; i++) sums[i] = fma(sign_along(term, 2), sums[i + OWN / 4], sums[i]);
  const Real second = sign_along(term, 1);
  return fma(sign_along(term, 0), fma(second, sums[3], sums[1]), fma(second, sums[2], sums[0]));
}

KERNEL sum_paulis(const Amplitude* state, const __grid_constant__ Tiling tiling, const Term* __restrict__ terms,
                  i64 num_terms, i64 num_slots, i64 first_tile, double* parts) {
  double* tallies = reinterpret_cast<double*>(shared_tile + (sizeof(Amplitude) << TILE_BITS));
  const Place place(tiling, first_tile + blockIdx.x);
  Amplitude own[OWN];
  FOR_EACH_OWN(i) own[i] = state[place.address(i)];
  FOR_EACH_OWN(i) in_tile(i, 0) = own[i];
  __syncthreads();

  Real products[OWN];
  double sum, total = 0;
  bool skips;
  Term next = terms[0];
  KEEP_LOOP for (int index = 1, flips = -1, own_signs, side = 0; index <= int(num_terms); index++) {
    const Term term = next;
    next = terms[index < int(num_terms) ? index : 0];
    const u32 warp_flips = term.flips & THREADS - 32, half = warp_flips & -warp_flips;
    if (term.flips != flips) {
      flips = term.flips, own_signs = -1, side ^= half;  // The halves take turns.
      skips = (threadIdx.x ^ side) & half;
      auto multiply = [&](int i, Amplitude other) { products[i] = fma(own[i].re, other.re, own[i].im * other.im); };
      if (!skips) for_each_partner(flips, multiply);
    }
    if (!skips) {
      if ((int(term.signs) & THREADS * (OWN - 1)) != own_signs) {
        own_signs = int(term.signs) & THREADS * (OWN - 1);
        sum = (half ? 2 : 1) * signed_sum(products, term);
      }
      total = fma(place.weight(term), sum, total);
    }
    if (term.slot >= 0) {
      tally(tallies, term.slot, total);
      total = 0;
    }
  }
  publish(tallies, num_slots, parts);
}

KERNEL add_image(Amplitude* state, const __grid_constant__ Tiling tiling, const Term* __restrict__ terms, i64 num_terms,
                 i64 image_offset, i64 is_first, i64 is_last, i64 first_tile) {
  const Place place(tiling, first_tile + blockIdx.x);
  Amplitude image[OWN];
  FOR_EACH_OWN(i) image[i] = state[place.address(i)];
  FOR_EACH_OWN(i) in_tile(i, 0) = image[i];
  FOR_EACH_OWN(i) image[i] = is_first ? Amplitude{0, 0} : state[image_offset + place.address(i)];
  __syncthreads();

  Real factors[OWN] = {};
  KEEP_LOOP for (int index = 0; index < num_terms; index++) {
    const Term term = terms[index];
    const Real weight = place.weight(term), a = sign_along(term, 0), b = sign_along(term, 1);
    const Real c = sign_along(term, 2), d = sign_along(term, 3);
    const Real low[] = {weight, a * weight, b * weight, a * b * weight}, high[] = {1, c, d, c * d};
    FOR_EACH_OWN(i) factors[i] = fma(low[i % 4], high[i / 4], factors[i]);
    if (index + 1 == num_terms || terms[index + 1].flips != term.flips) {
      for_each_partner(term.flips, [&](int i, Amplitude other) { image[i] = times_plus(factors[i], other, image[i]); });
      FOR_EACH_OWN(i) factors[i] = 0;
    }
  }

  FOR_EACH_OWN(i) {
    if (is_last) {
      const Amplitude own = in_tile(i, 0);
      state[place.address(i)] = {own.re - image[i].im, own.im + image[i].re};
      image[i] = {own.re + image[i].im, own.im - image[i].re};
    }
    state[image_offset + place.address(i)] = image[i];
  }
}
