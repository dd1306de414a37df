// Many Pauli strings in one pass. backend.py in the parent folder describes the arguments.
// A block keeps one tile in shared memory, where every amplitude finds its partner under each string.
// Defined when compiled: Real, THREAD_BITS and MOST_SUMS.
#include "tallies.cuh"

constexpr int OWN_BITS = 4, OWN = 1 << OWN_BITS, TILE_BITS = THREAD_BITS + OWN_BITS;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, sizeof(Real) == 4 ? 768 / THREADS : 512 / THREADS)
#define FOR_EACH_OWN(i) UNROLL for (int i = 0; i < OWN; i++)

extern __shared__ __align__(16) char shared_tile[];

// As pauli_terms.py writes it.
enum Field { IS_IMAGINARY = 12, OWN_SIGNS = 13, IDLE_WARPS = 17, NEW_PRODUCTS = 25, NEW_SUM = 26, ENDS_SLOT = 27 };

struct alignas(16) Term {
  double weight;
  u32 signs, code;

  INLINE bool has(int bit) const { return code & 1u << bit; }

  INLINE Real sign_along(int own_bit) const { return has(OWN_SIGNS + own_bit) ? -1 : 1; }

  INLINE double weight_at(u32 place) const {
    return __longlong_as_double(__double_as_longlong(weight) ^ i64(__popc(signs & place)) << 63);
  }
};

struct Tiling {
  i64 columns[48];
};

// A thread's amplitudes are THREADS apart in the tile.
struct Place {
  const Tiling& tiling;
  u32 number;
  i64 origin = 0;

  INLINE Place(const Tiling& tiling, u32 tile) : tiling(tiling), number(tile << THREAD_BITS | threadIdx.x) {
    UNROLL for (int bit = 0; bit < THREAD_BITS; bit++) origin ^= threadIdx.x >> bit & 1 ? tiling.columns[bit] : 0;
    for (int bit = TILE_BITS; tile; bit++, tile /= 2) origin ^= tile & 1 ? tiling.columns[bit] : 0;
  }

  INLINE i64 address(int own) const {
    i64 offset = 0;
    UNROLL for (int bit = 0; bit < OWN_BITS; bit++) offset ^= own >> bit & 1 ? tiling.columns[THREAD_BITS + bit] : 0;
    return origin ^ offset;
  }
};

INLINE Amplitude& in_tile(int own, u32 flips) {
  const u32 first = (threadIdx.x ^ flips) % (1 << TILE_BITS) * sizeof(Amplitude);
  return *reinterpret_cast<Amplitude*>(shared_tile + (first ^ own * THREADS * sizeof(Amplitude)));
}

template <typename Visit> INLINE void for_each_partner(const Term& term, Visit visit) {
  if (term.has(IS_IMAGINARY)) {
    FOR_EACH_OWN(i) {
      const Amplitude partner = in_tile(i, term.code);
      visit(i, {partner.im, -partner.re});
    }
  } else {
    FOR_EACH_OWN(i) visit(i, in_tile(i, term.code));
  }
}

INLINE Real signed_sum(const Real (&values)[OWN], const Term& term) {
  Real sums[OWN / 2];
  UNROLL for (int i = 0; i < OWN / 2; i++) sums[i] = fma(term.sign_along(3), values[i + OWN / 2], values[i]);
  UNROLL for (int i = 0; i < OWN / 4; i++) sums[i] = fma(term.sign_along(2), sums[i + OWN / 4], sums[i]);
  const Real second = term.sign_along(1);
  return fma(term.sign_along(0), fma(second, sums[3], sums[1]), fma(second, sums[2], sums[0]));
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
  const u32 idle_bit = 1u << IDLE_WARPS << threadIdx.x / 32;
  Term next = *terms;
  KEEP_LOOP for (int left = num_terms, slot = 0; left; left--) {
    const Term term = next;
    next = *++terms;
    if (term.code & idle_bit) {
      sum = 0;
    } else if (term.has(NEW_SUM)) {
      auto multiply = [&](int i, Amplitude other) { products[i] = fma(own[i].re, other.re, own[i].im * other.im); };
      if (term.has(NEW_PRODUCTS)) for_each_partner(term, multiply);
      sum = signed_sum(products, term);
    }
    total = fma(term.weight_at(place.number), sum, total);
    if (term.has(ENDS_SLOT)) {
      tally(tallies, slot++, total);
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
  Term next = *terms;
  KEEP_LOOP for (int left = num_terms; left; left--) {
    const Term term = next;
    next = *++terms;
    const Real weight = term.weight_at(place.number), a = term.sign_along(0), b = term.sign_along(1);
    const Real c = term.sign_along(2), d = term.sign_along(3);
    const Real low[] = {weight, a * weight, b * weight, a * b * weight}, high[] = {1, c, d, c * d};
    FOR_EACH_OWN(i) factors[i] = fma(low[i % 4], high[i / 4], factors[i]);
    if (next.has(NEW_PRODUCTS)) {
      for_each_partner(term, [&](int i, Amplitude other) { image[i] = times_plus(factors[i], other, image[i]); });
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
