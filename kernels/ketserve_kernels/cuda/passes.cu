// Passes over the state in the order of its addresses. backend.py in the parent folder describes their arguments.
#include "strips.cuh"

KERNEL clear(Amplitude* state, i64 start, i64 stop) {
  for (i64 address = start + thread_number(); address < stop; address += i64(gridDim.x) * STRIP) {
    state[address] = {Real(address == 0), 0};  // Clearing from address 0 makes |0...0>.
  }
}

// The lower address of each pair makes the swap.
KERNEL power_xor(Amplitude* state, i64 controls, i64 values, const i64* powers, i64 modulus, const i64* flips) {
  // Products of two residues need all 64 bits. One division by the modulus serves all the reductions.
  typedef unsigned long long u64;
  const u64 divisor = modulus, reciprocal = ~0ull / divisor;
  auto multiply = [&](u64 x, u64 y) {
    u64 rest = x * y - __umul64hi(x * y, reciprocal) * divisor;
    return rest < divisor ? rest : rest - divisor;
  };
  const i64 origin = i64(blockIdx.x) * CHUNK + threadIdx.x;
  u64 shared_power = powers[threadIdx.x];
  for (int byte = 2; byte < 5; byte++) {
    shared_power = multiply(shared_power, powers[256 * byte + (origin >> 8 * byte & 255)]);
  }
  for (i64 address = origin; address < origin + CHUNK; address += STRIP) {
    if ((address & controls) != values) continue;
    const u64 result = multiply(shared_power, powers[256 + (address >> 8 & 255)]);
    i64 partner = address;
    for (int byte = 0; byte < 4; byte++) partner ^= flips[256 * byte + (result >> 8 * byte & 255)];
    if (partner > address) {
      const Amplitude own = state[address];
      state[address] = state[partner];
      state[partner] = own;
    }
  }
}

// A block is a task.
KERNEL sum_squares(const Amplitude* state, i64 base, i64 apart, i64 looped, const i64* columns,
                   i64 largest, double* sums) {
  u32 sum = 0, summed_threads = 0;
  for (int bit = 0; bit < STRIP_BITS; bit++) {
    if (!columns[bit]) summed_threads |= 1 << bit;
    if (threadIdx.x >> bit & 1) sum ^= u32(columns[bit]);
  }
  for (u32 task = blockIdx.x; task; task /= 2, apart &= apart - 1) {
    if (task & 1) {
      base |= apart & -apart;
      sum ^= u32(columns[__ffsll(apart) - 1]);
    }
  }
  const Amplitude* own = state + base + threadIdx.x;
  double total = 0;
  i64 offset = 0;
  _Pragma("unroll 8") for (int left = 1 << __popcll(looped); left > 0; left--) {
    total = reduce(total, chance(own[offset]), largest);
    offset = (offset - looped) & looped;
  }
  total = reduce_over_threads(total, summed_threads, largest);
  if (!(threadIdx.x & summed_threads)) sums[sum] = total;
}

// Each total is the sum of `num_parts` neighbouring parts, a power of two, and up to a block of threads share it.
KERNEL add_parts(const double* parts, i64 num_parts, i64 num_rows, i64 num_slots, i64 slot_stride, i64 is_started,
                 double* totals) {
  const u32 sharers = num_parts < STRIP ? num_parts : STRIP, number = thread_number() / sharers;
  const bool exists = number < num_rows * num_slots;
  double sum = 0;
  _Pragma("unroll 8") for (int part = threadIdx.x % sharers; exists && part < num_parts; part += STRIP) {
    sum += parts[number * num_parts + part];
  }
  sum = reduce_over_threads(sum, sharers - 1);
  double* total = totals + number / u32(num_rows) * slot_stride + number % u32(num_rows);
  if (exists && threadIdx.x % sharers == 0) *total = is_started ? *total + sum : sum;
}

// A block takes one chunk.
KERNEL sum_image_squares(const Amplitude* state, i64 first_chunk, i64 num_groups, i64 num_tables, const i64* flips,
                         const i64* starts, const i64* signs, const Sum* weights, const i64* bit_starts,
                         const i64* bits, const double* tables, double* sums) {
  constexpr int AT_ONCE = 4;  // Strips that share the loads of a term, and most of its parity.
  const i64 origin = (first_chunk + blockIdx.x) * CHUNK + threadIdx.x;
  double total = 0;
  KEEP_LOOP for (i64 address = origin; address < origin + CHUNK; address += AT_ONCE * STRIP) {
    Sum images[AT_ONCE];
    UNROLL for (int strip = 0; strip < AT_ONCE; strip++) {
      const i64 own = address + strip * STRIP;
      double factor = 0;
      for (i64 table = 0, first = 0; table < num_tables; table++) {
        const int width = bit_starts[table + 1] - bit_starts[table];
        i64 entry = 0;
        for (int place = 0; place < width; place++) entry |= (own >> bits[bit_starts[table] + place] & 1) << place;
        factor += tables[first + entry];
        first += 1ll << width;
      }
      images[strip] = num_tables ? add_product({0, 0}, {factor, 0}, widened(state[own])) : Sum{0, 0};
    }
    for (i64 group = 0; group < num_groups; group++) {
      Sum factors[AT_ONCE] = {};
      KEEP_LOOP for (int term = starts[group], end = starts[group + 1]; term < end; term++) {
        const u32 odd = __popcll(signs[term] & address), by_strip = signs[term] >> STRIP_BITS;
        UNROLL for (int strip = 0; strip < AT_ONCE; strip++) {
          const double sign = (odd ^ (strip & 1 ? by_strip : 0) ^ (strip & 2 ? by_strip / 2 : 0)) & 1 ? -1.0 : 1.0;
          factors[strip].re = fma(sign, weights[term].re, factors[strip].re);
          factors[strip].im = fma(sign, weights[term].im, factors[strip].im);
        }
      }
      UNROLL for (int strip = 0; strip < AT_ONCE; strip++) {
        const Sum amplitude = widened(state[(address + strip * STRIP) ^ flips[group]]);
        images[strip] = add_product(images[strip], factors[strip], amplitude);
      }
    }
    UNROLL for (int strip = 0; strip < AT_ONCE; strip++) total += squared(images[strip]);
  }
  total = reduce_over_threads(total);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
