// Passes over the state other than stages. backend.py in the parent folder describes their arguments.
// Defined when compiled: Real. A block has one thread for each amplitude of a strip.
#include "amplitude.cuh"

constexpr int STRIP_BITS = 8, STRIP = 1 << STRIP_BITS;
constexpr int CHUNK_BITS = 12, CHUNK = 1 << CHUNK_BITS, STRIPS = CHUNK / STRIP;

#define KERNEL extern "C" __global__ void __launch_bounds__(STRIP)

INLINE i64 thread_number() { return i64(blockIdx.x) * STRIP + threadIdx.x; }

// Sums over the thread bits that are set in `bits`. Threads that have none of them get the totals.
INLINE double sum_over_threads(double value, u32 bits) {
  __shared__ double values[STRIP];
  u32 summed = 0;
  for (u32 bit = STRIP / 2; bit; bit /= 2) {
    if (!(bits & bit)) continue;
    if ((threadIdx.x & (summed | bit)) == bit) values[threadIdx.x] = value;
    summed |= bit;
    __syncthreads();
    if (!(threadIdx.x & summed)) value += values[threadIdx.x | bit];
  }
  return value;
}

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

// With no `indices`, they count up from `first`.
KERNEL gather(const Amplitude* state, const i64* address_bits, i64 num_qubits, const i64* indices, i64 first,
              i64 count, Amplitude* result) {
  const i64 entry = thread_number();
  if (entry >= count) return;
  const i64 index = indices ? indices[entry] : first + entry;
  i64 address = 0;
  for (int qubit = 0; qubit < num_qubits; qubit++) address |= (index >> qubit & 1) << address_bits[qubit];
  result[entry] = state[address];
}

// A block is a task.
KERNEL sum_squares(const Amplitude* state, i64 base, i64 apart, i64 looped, const i64* columns, double* sums) {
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
    total += chance(own[offset]);
    offset = (offset - looped) & looped;
  }
  total = sum_over_threads(total, summed_threads);
  if (!(threadIdx.x & summed_threads)) sums[sum] = total;
}

// A block takes one chunk, whose amplitudes it orders by thread first and strip second.
KERNEL pick(const Amplitude* state, const i64* chunks, const i64* starts, const double* fractions, i64* addresses) {
  __shared__ double before[STRIP + 1];
  const i64 origin = chunks[blockIdx.x] * CHUNK;
  double own = 0;
  UNROLL for (int strip = 0; strip < STRIPS; strip++) own += chance(state[origin + strip * STRIP + threadIdx.x]);
  before[threadIdx.x + 1] = own;
  __syncthreads();
  if (threadIdx.x == 0) {
    // Summing in sequence keeps these sorted, and equal exactly where a thread has nothing.
    double total = before[0] = 0;
    _Pragma("unroll 8") for (int thread = 1; thread <= STRIP; thread++) before[thread] = total += before[thread];
  }
  __syncthreads();
  for (i64 shot = starts[blockIdx.x] + threadIdx.x; shot < starts[blockIdx.x + 1]; shot += STRIP) {
    const double target = fractions[shot] * before[STRIP];
    int thread = 0;
    for (int step = STRIP / 2; step; step /= 2) {
      if (before[thread + step] <= target && before[thread + step] < before[STRIP]) thread += step;
    }
    double passed = before[thread];
    i64 picked = origin;
    for (i64 address = origin + thread; address < origin + CHUNK; address += STRIP) {
      const double next = chance(state[address]);
      if (next > 0 && passed <= target) picked = address;
      passed += next;
    }
    addresses[shot] = picked;
  }
}

// Adds 16 runs of terms. After a Walsh-Hadamard transform over its strips, a thread needs one product for each term.
INLINE double add_terms(double (&products)[STRIPS], i64 pair, const i64* starts, const i64* signs,
                        const double* weights) {
  if (starts[0] == starts[STRIPS]) return 0;
  UNROLL for (int bit = 1; bit < STRIPS; bit *= 2) {
    UNROLL for (int strip = 0; strip < STRIPS; strip++) {
      if (strip & bit) continue;
      const double x = products[strip], y = products[strip | bit];
      products[strip] = x + y;
      products[strip | bit] = x - y;
    }
  }
  double total = 0;
  UNROLL for (int strip = 0; strip < STRIPS; strip++) {
    KEEP_LOOP for (int term = starts[strip], end = starts[strip + 1]; term < end; term++) {
      total = fma(__popcll(signs[term] & pair) & 1 ? -weights[term] : weights[term], products[strip], total);
    }
  }
  return total;
}

// `parts` blocks share each group's pass.
KERNEL sum_paulis(const Amplitude* state, i64 size_bits, i64 first_group, i64 parts, const i64* group_flips,
                  const i64* group_starts, const i64* signs, const double* weights, double* sums) {
  const i64 group = first_group + blockIdx.x / u32(parts), flips = group_flips[group];
  const i64 above = flips ? -(1ll << (63 - __clzll(flips))) : 0, num_pairs = 1ll << (size_bits - (flips != 0));
  const i64* starts = group_starts + 2 * STRIPS * group;
  double total = 0;
  for (i64 pair = i64(blockIdx.x % u32(parts)) * CHUNK + threadIdx.x; pair < num_pairs; pair += parts * CHUNK) {
    double real[STRIPS], imaginary[STRIPS];
    UNROLL for (int strip = 0; strip < STRIPS; strip++) {
      const i64 number = pair + strip * STRIP, address = number + (number & above);
      const Amplitude lower = state[address], upper = state[address ^ flips];
      real[strip] = double(upper.re) * lower.re + double(upper.im) * lower.im;
      imaginary[strip] = double(upper.re) * lower.im - double(upper.im) * lower.re;
    }
    total += add_terms(real, pair, starts, signs, weights);
    total += add_terms(imaginary, pair, starts + STRIPS, signs, weights);
  }
  total = sum_over_threads(total, STRIP - 1);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
