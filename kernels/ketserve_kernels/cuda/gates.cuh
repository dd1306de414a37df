// Gates on the amplitudes that one thread holds. Every index is a constant, so they stay in registers.
//
// Controls take two cells: a test of the thread's place, then a mask of the registers on which the others hold.
// No branch depends on the thread: one whose test fails computes the result and drops it.
#pragma once
#include "program.cuh"

typedef Amplitude Held[HELD];

#define FOR_EACH_WHERE(index, mask, value) \
  UNROLL for (int index = 0; index < HELD; index++) if ((index & (mask)) == (value))

template <int MASK> INLINE void phase(Held& held, Reader& reader, u32 place, u32 count) {
  const Amplitude factor = reader.factor(place, count);
  FOR_EACH_WHERE(i, MASK, MASK) held[i] = times(factor, held[i]);
}

INLINE void phase_where(Held& held, Reader& reader, u32 place, u32 count) {
  const u32 registers = reader.pair().first;
  const Amplitude factor = reader.factor(place, count);
  FOR_EACH_WHERE(i, 0, 0) if (registers & 1u << i) held[i] = times(factor, held[i]);
}

// Any one-qubit unitary, up to a later phase and scale, in four multiply-adds for each amplitude.
template <int BIT> INLINE void rotate(Held& held, Reader& reader, u32 place, u32 count) {
  const Real slope = reader.constant().re;
  const Amplitude factor = reader.factor(place, count);
  FOR_EACH_WHERE(i, BIT, 0) {
    const Amplitude x = held[i], y = times(factor, held[i | BIT]);
    held[i | BIT] = times_plus(slope, x, y);
    held[i] = times_plus(-slope, y, x);
  }
}

// The phase is nearly free: without it, the swap would need a spare register and a move.
template <int BIT> INLINE void flip(Held& held, Reader& reader, u32 place, u32 count) {
  const bool passes = reader.passes(place);
  const u32 pairs = reader.pair().second & -u32(passes);  // One bit for each pair, so they load as predicates at once.
  const Amplitude factor = reader.factor(place, count);
  int pair = 0;
  FOR_EACH_WHERE(i, BIT, 0) {
    const Amplitude x = held[i], y = times(factor, held[i | BIT]);
    const bool flips = has_bit(pairs, pair++);
    held[i | BIT] = select(flips, x, y);
    held[i] = select(flips, y, x);
  }
}

// Applies a matrix to each set of amplitudes that differ only in the bits of MASK. OFFSETS lists a set's members.
template <bool CONTROLLED, int MASK, int... OFFSETS> INLINE void mix(Held& held, Reader& reader, u32 place) {
  constexpr int SIZE = sizeof...(OFFSETS), offsets[] = {OFFSETS...};
  const bool passes = !CONTROLLED || reader.passes(place);
  const u32 registers = CONTROLLED ? reader.pair().first : ~0u;
  Amplitude matrix[SIZE][SIZE];
  UNROLL for (int entry = 0; entry < SIZE * SIZE; entry++) matrix[entry / SIZE][entry % SIZE] = reader.constant();

  FOR_EACH_WHERE(i, MASK, 0) if (registers & 1u << i) {
    // The diagonal comes last, so that each result lands in its own register.
    Amplitude others[SIZE];
    UNROLL for (int row = 0; row < SIZE; row++) {
      others[row] = times(matrix[row][row ^ 1], held[i | offsets[row ^ 1]]);
      UNROLL for (int step = 2; step < SIZE; step++) {
        others[row] = times_plus(matrix[row][row ^ step], held[i | offsets[row ^ step]], others[row]);
      }
    }
    UNROLL for (int row = 0; row < SIZE; row++) {
      Amplitude& own = held[i | offsets[row]];
      own = select(passes, times_plus(matrix[row][row], own, others[row]), own);
    }
  }
}

struct TwoSums {
  Amplitude by_real, by_imaginary;
};

INLINE TwoSums real_products(const Amplitude (&weights)[4], const Amplitude (&inputs)[4]) {
  const Amplitude x = inputs[0];
  TwoSums sums = {{weights[0].re * x.re, weights[0].re * x.im}, {weights[0].im * x.re, weights[0].im * x.im}};
  UNROLL for (int column = 1; column < 4; column++) {
    sums.by_real = times_plus(weights[column].re, inputs[column], sums.by_real);
    sums.by_imaginary = times_plus(weights[column].im, inputs[column], sums.by_imaginary);
  }
  return sums;
}

// A 4 x 4 matrix that is conjugated by exchanging its two bits, as any channel on one qubit of a density matrix is.
// On the sum and difference of the inner amplitudes it is real, and takes 10 operations an amplitude instead of 16.
template <int LOW, int HIGH> INLINE void channel(Held& held, Reader& reader) {
  Amplitude outer[4], inner[4];  // `outer` has the first row as its real parts, and the last as its imaginary ones.
  UNROLL for (int column = 0; column < 4; column++) outer[column] = reader.constant();
  UNROLL for (int column = 0; column < 4; column++) inner[column] = reader.constant();
  FOR_EACH_WHERE(i, LOW + HIGH, 0) {
    const Amplitude x = held[i | LOW], y = held[i | HIGH];
    const Amplitude inputs[] = {held[i], plus(x, y), {y.im - x.im, x.re - y.re}, held[i | LOW | HIGH]};
    const auto [first, last] = real_products(outer, inputs);
    const auto [u, v] = real_products(inner, inputs);
    held[i] = first;
    held[i | LOW] = {u.re - v.im, u.im + v.re};
    held[i | HIGH] = {u.re + v.im, u.im - v.re};
    held[i | LOW | HIGH] = last;
  }
}

// Depolarises two qubits of a density matrix, up to a later scale. Its four slots are those below 5 other than SPARE.
// The lowest pairs with the PARTNER-th of the others.
template <int SPARE, int PARTNER> INLINE void average(Held& held, Reader& reader) {
  constexpr int LOW = 1 << (SPARE == 0) | 1 << (PARTNER + 1 + (PARTNER + 1 >= SPARE)), HIGH = 31 - (1 << SPARE) - LOW;
  constexpr int offsets[] = {0, LOW, HIGH, LOW + HIGH};
  const Real slope = reader.constant().re;
  FOR_EACH_WHERE(i, LOW + HIGH, 0) {
    Amplitude total = held[i];
    UNROLL for (int member = 1; member < 4; member++) total = plus(total, held[i | offsets[member]]);
    UNROLL for (int member = 0; member < 4; member++) {
      held[i | offsets[member]] = times_plus(slope, total, held[i | offsets[member]]);
    }
  }
}

// A diagonal gate of any width. Its index is the XOR of a column for each set bit of the address.
INLINE void look_up(Held& held, Reader& reader, u32 place, u32 count, const Amplitude* __restrict__ tables) {
  const bool passes = reader.passes(place);
  const u32 registers = reader.pair().first & -u32(passes);
  const Amplitude* table = tables + reader.cell();
  u32 columns[HELD_BITS], index = 0;
  reader.words(columns);
  KEEP_LOOP for (; count; count--) {
    const Pair column = reader.pair();
    index ^= place & column.first ? column.second : 0;
  }
  FOR_EACH_WHERE(i, 0, 0) {
    held[i] = times(select(registers & 1u << i, table[index ^ combine<HELD_BITS>(columns, i)], {1, 0}), held[i]);
  }
}

// A look-up in a table of two, which is how every rotation about a wide Pauli string runs.
INLINE void parity(Held& held, Reader& reader, u32 place, const Amplitude* __restrict__ tables) {
  const auto [place_mask, odd_registers] = reader.pair();
  const Amplitude* table = tables + reader.cell();
  const int index = __popcll(place & place_mask) & 1;
  const Amplitude even = table[index], odd = table[index ^ 1];
  FOR_EACH_WHERE(i, 0, 0) held[i] = times(select(has_bit(odd_registers, i), odd, even), held[i]);
}
