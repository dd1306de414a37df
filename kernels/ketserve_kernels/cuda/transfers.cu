// Passes that follow an address map. backend.py and addressing.py in the parent folder describe their arguments.
#include "strips.cuh"

INLINE i64 address_of(const i64* map, i64 number) {
  i64 address = 0;
  UNROLL for (int byte = 0; byte < 5; byte++) address ^= map[256 * byte + (number >> 8 * byte & 255)];
  return address;
}

// With none `listed`, the numbers count up from `first`.
KERNEL gather(const Amplitude* state, const i64* map, const i64* listed, i64 first, i64 count, Amplitude* result) {
  const i64 entry = thread_number();
  if (entry < count) result[entry] = state[address_of(map, listed ? listed[entry] : first + entry)];
}

KERNEL scatter(Amplitude* state, const i64* map, i64 first, i64 count, const Amplitude* values) {
  const i64 entry = thread_number();
  if (entry < count) state[address_of(map, first + entry)] = values[entry];
}

// A block takes one chunk, whose amplitudes it orders by thread first and strip second.
KERNEL pick(const Amplitude* state, const i64* map, const i64* chunks, const i64* starts, const double* fractions,
            i64* numbers) {
  __shared__ double before[STRIP + 1];
  const i64 origin = chunks[blockIdx.x] * CHUNK;
  double own = 0;
  const i64 first = address_of(map, origin + threadIdx.x);
  UNROLL for (int strip = 0; strip < STRIPS; strip++) own += chance(state[first ^ map[256 + strip]]);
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
    const i64 column = address_of(map, origin + thread);
    int picked = 0;
    for (int strip = 0; strip < STRIPS; strip++) {
      const double next = chance(state[column ^ map[256 + strip]]);
      if (next > 0 && passed <= target) picked = strip;
      passed += next;
    }
    numbers[shot] = origin + picked * STRIP + thread;
  }
}

// A block takes a chunk of numbers.
KERNEL mix(Amplitude* state, const Amplitude* __restrict__ other, const i64* own_map, const i64* other_map,
           i64 row_bits, i64 num_rows, const Sum* kept, const i64* own_offsets, const i64* starts,
           const i64* other_offsets, const Sum* factors) {
  const i64 first = i64(blockIdx.x) * CHUNK + threadIdx.x;
  const i64 own = address_of(own_map, first), theirs = address_of(other_map, first);
  const Sum keep = *kept;
  for (int strip = 0; strip < STRIPS; strip++) {
    const i64 row = (first + strip * STRIP) >> row_bits;
    if (row >= num_rows) return;
    const i64 address = own ^ own_map[256 + strip] ^ own_offsets[row], source = theirs ^ other_map[256 + strip];
    Sum total = {0, 0};
    if (keep.re != 0 || keep.im != 0) total = add_product(total, keep, widened(state[address]));
    for (i64 term = starts[row]; term < starts[row + 1]; term++) {
      total = add_product(total, factors[term], widened(other[source ^ other_offsets[term]]));
    }
    state[address] = {Real(total.re), Real(total.im)};
  }
}

// A block takes a row.
KERNEL compare(const Amplitude* state, const Amplitude* other, const i64* own_map, const i64* other_map, i64 row_bits,
               i64 first_row, double* sums) {
  const i64 first = (first_row + blockIdx.x) << row_bits, end = first + (1ll << row_bits);
  Sum product = {0, 0};
  double squares = 0, largest = 0;
  for (i64 number = first + threadIdx.x; number < end; number += CHUNK) {
    const i64 own = address_of(own_map, number), theirs = address_of(other_map, number);
    _Pragma("unroll 4") for (int strip = 0; strip < STRIPS; strip++) {
      if (number + strip * STRIP >= end) continue;
      const Sum x = widened(state[own ^ own_map[256 + strip]]), y = widened(other[theirs ^ other_map[256 + strip]]);
      const Sum difference = {x.re - y.re, x.im - y.im};
      product = add_product(product, x, conjugate(y));
      squares += squared(difference);
      largest = fmax(largest, fmax(fabs(difference.re), fabs(difference.im)));
    }
  }
  const double own_sums[] = {product.re, product.im, squares, largest};
  UNROLL for (int part = 0; part < 4; part++) {
    const double total = reduce_over_threads(own_sums[part], STRIP - 1, part == 3);
    if (threadIdx.x == 0) sums[4 * blockIdx.x + part] = total;
  }
}

// `parts` blocks share each square tile of the result, with a thread for each entry. Each sums `length` columns.
KERNEL gram(const Amplitude* state, const i64* row_map, const i64* column_map, i64 first_block, i64 parts, i64 tiles,
            i64 length, Sum* sums) {
  constexpr int SIDE = 16;
  __shared__ Sum factors[2][SIDE][SIDE + 1];
  const i64 block = first_block + blockIdx.x, tile = block / parts, first = block % parts * length;
  const int high = threadIdx.x / SIDE, low = threadIdx.x % SIDE;
  const i64 rows[] = {address_of(row_map, tile / tiles * SIDE + high), address_of(row_map, tile % tiles * SIDE + high)};
  Sum total = {0, 0};
  for (i64 start = 0; start < length; start += SIDE) {
    const i64 column = address_of(column_map, first + start + low);
    __syncthreads();
    UNROLL for (int side = 0; side < 2; side++) {
      factors[side][low][high] = start + low < length ? widened(state[rows[side] ^ column]) : Sum{0, 0};
    }
    __syncthreads();
    UNROLL for (int inner = 0; inner < SIDE; inner++) {
      total = add_product(total, factors[0][inner][high], conjugate(factors[1][inner][low]));
    }
  }
  sums[thread_number()] = total;
}
