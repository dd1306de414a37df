// The program of one launch. encoder.py and instructions.py write it, and must agree with this.
//
// A block owns a tile of 2^TILE_BITS amplitudes. The tile's bits occupy slots: the lowest THREAD_BITS number the
// block's threads, and the other HELD_BITS number the amplitudes that each thread holds in registers.
// A thread's `place` is its number in the whole grid: all the bits of an address except those held in registers.
#pragma once
#include "amplitude.cuh"

constexpr int TILE_BITS = THREAD_BITS + HELD_BITS;
constexpr int HELD = 1 << HELD_BITS;
constexpr int RUN_BITS = 3;  // Addresses count runs of eight amplitudes, so that 32 bits reach 35 qubits.

// An opcode is one of these plus the register slots that it acts on: one's number, or a mask of up to two.
enum Opcode : u32 {
  TRANSPOSE,
  PHASE_WHERE,
  MATRIX_2_WHERE,
  WIDE,
  LOOKUP,
  PARITY,
  ROTATE = 8,
  FLIP = 16,
  MATRIX_1 = 24,
  PHASE = 32,
  MATRIX_2 = 64,
  EXCHANGE = 96,
  AVERAGE = 128,  // Plus three times the slot of five that it leaves out, plus which of three pairings it has.
  CHANNEL = 144,
  TURN = 176,
  EXCHANGE_TURN = 208,
  DIAL_PHASE = 240,
};

// Where a tile is in the state: what each thread bit, and each register, adds to the address.
struct Placement {
  u32 thread_bits[16];
  u32 registers[32];
};

struct Program {
  u32 from_bit[16];  // For each bit of the tile above a run, in rising order, a mask of it and all higher bits.
  Placement load, store;
  u32 asleep_threads;    // A thread with any of these bits starts from zeros,
  u32 asleep_registers;  // and so do the registers in this mask.
  int num_instructions, unused;
  i64 cells[PROGRAM_CELLS];
};

struct Pair {
  u32 first, second;
};

// The slopes and matrices, in the order used. They are apart from the cells, and are read at a position that advances
// only by constants, because only then does the compiler keep them in uniform registers. That frees dozens of
// ordinary registers, and a read port in every multiply-add.
struct Constants {
  Amplitude values[PROGRAM_CONSTANTS];
};

// Reads instructions. The first cell of each holds its opcode and a count.
struct Reader {
  const Program& program;
  const Constants& constants;
  int next_cell = 0, next_constant = 0;

  INLINE Amplitude constant() { return constants.values[next_constant++]; }

  INLINE i64 cell() { return program.cells[next_cell++]; }

  INLINE Pair pair() {
    const i64 both = cell();
    return {u32(both), u32(both >> 32)};
  }

  // A cell that holds a mask and the value that it must select.
  INLINE bool passes(u32 place) {
    const Pair test = pair();
    return (place & test.first) == test.second;
  }

  INLINE Amplitude number() {
    if constexpr (sizeof(Real) == sizeof(float)) {
      const Pair parts = pair();
      return {__uint_as_float(parts.first), __uint_as_float(parts.second)};
    } else {
      const Real re = __longlong_as_double(cell());
      return {re, Real(__longlong_as_double(cell()))};
    }
  }

  // A factor, times each of the terms after it that counts for this thread.
  INLINE Amplitude factor(u32 place, u32 num_terms) {
    Amplitude product = number();
    KEEP_LOOP for (; num_terms; num_terms--) {
      const bool counts = passes(place);
      product = select(counts, times(number(), product), product);
    }
    return product;
  }

  template <int COUNT> INLINE void words(u32 (&words)[COUNT]) {
    UNROLL for (int index = 0; index < COUNT; index += 2) {
      const Pair both = pair();
      words[index] = both.first;
      if (index + 1 < COUNT) words[index + 1] = both.second;
    }
  }
};

// The XOR of the columns that the bits of `index` pick.
template <int BITS> INLINE u32 combine(const u32* columns, u32 index) {
  u32 sum = 0;
  UNROLL for (int bit = 0; bit < BITS; bit++) {
    if (index & 1 << bit) sum ^= columns[bit];
  }
  return sum;
}
