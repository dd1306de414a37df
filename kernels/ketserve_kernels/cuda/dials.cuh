// The instructions whose numbers differ between the rows of a state. They can also sum their generators.
#pragma once
#include "gates.cuh"
#include "tallies.cuh"

struct Dials {
  const Amplitude* table;  // This launch's first column, in the first row.
  double* parts;           // Null if nothing is summed.
  u32 row_length, count;
  u32 first_block, row_shift;
};

// In shared memory, after the tile.
struct DialRoom {
  Amplitude numbers[MOST_SUMS];
  Real tallies[MOST_SUMS * WARPS];
};

INLINE void load_dials(DialRoom& room, const Dials& dials, u32 block) {
  const Amplitude* row = dials.table + i64(block >> dials.row_shift) * dials.row_length;
  for (u32 dial = threadIdx.x; dial < dials.count; dial += THREADS) room.numbers[dial] = row[dial];
  __syncthreads();
}

// Each term is a test, a factor, and a dial or -1. With no MASK, a cell lists the registers.
template <int MASK>
INLINE void dial_phase(Held& held, Reader& reader, u32 place, u32 count, DialRoom& room, bool sums) {
  const u32 registers = MASK ? ~0u : reader.pair().first;
  Amplitude squares = {0, 0}, factor = {1, 0};
  if (sums) {
    FOR_EACH_WHERE(i, MASK, MASK) if (registers & 1u << i) {
      squares = {fma(held[i].re, held[i].re, squares.re), fma(held[i].im, held[i].im, squares.im)};
    }
  }
  KEEP_LOOP for (; count; count--) {
    const bool counts = reader.passes(place);
    Amplitude number = reader.number();
    if (const int dial = reader.cell(); dial >= 0) {
      number = times(number, room.numbers[dial]);
      if (sums) tally(room.tallies, dial, counts ? squares.re + squares.im : 0);
    }
    factor = select(counts, times(number, factor), factor);
  }
  FOR_EACH_WHERE(i, MASK, MASK) if (registers & 1u << i) held[i] = times(factor, held[i]);
}

// From the amplitudes whose bits of MASK are FROM to those with the opposite bits. `count` is twice the dial, plus
// 1 if an exchange is to go the other way.
template <int MASK, int FROM> INLINE void turn(Held& held, u32 count, DialRoom& room, bool sums) {
  const Real way = FROM && count % 2 ? -1 : 1;
  const Real cosine = room.numbers[count / 2].re, sine = way * room.numbers[count / 2].im;
  if (sums) {
    Real first = 0, second = 0;
    FOR_EACH_WHERE(i, MASK, FROM) {
      first = fma(held[i].im, held[i ^ MASK].re, first);
      second = fma(held[i].re, held[i ^ MASK].im, second);
    }
    tally(room.tallies, count / 2, 2 * way * (first - second));
  }
  FOR_EACH_WHERE(i, MASK, FROM) {
    const Amplitude x = held[i], y = held[i ^ MASK];
    held[i] = times_plus(cosine, x, {-sine * y.re, -sine * y.im});
    held[i ^ MASK] = times_plus(cosine, y, {sine * x.re, sine * x.im});
  }
}
