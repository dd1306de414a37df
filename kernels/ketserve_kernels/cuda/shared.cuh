// The instructions that pass the tile through shared memory.
#pragma once
#include "gates.cuh"

// Reads, for each slot, what its bit adds by XOR to an amplitude's byte offset in shared memory.
// Then visits the thread's amplitudes in Gray-code order, so that each offset takes one XOR.
template <typename Visit> INLINE void for_each_shared(char* tile, Reader& reader, Visit visit) {
  u32 columns[TILE_BITS];
  reader.words(columns);
  u32 offset = combine<THREAD_BITS>(columns, threadIdx.x);
  __syncthreads();  // Writing waits for earlier reads, and reading for the writes.
  UNROLL for (int step = 0; step < HELD; step++) {
    UNROLL for (int bit = 0; bit < HELD_BITS; bit++) {
      if ((step & -step) == 1 << bit) offset ^= columns[THREAD_BITS + bit];
    }
    visit(step ^ step >> 1, *reinterpret_cast<Amplitude*>(tile + offset));
  }
}

INLINE void share(const Held& held, Reader& reader, char* tile) {
  for_each_shared(tile, reader, [&](int i, Amplitude& shared) { shared = held[i]; });
}

// Gives the tile's bits new slots.
INLINE void transpose(Held& held, Reader& reader, char* tile) {
  share(held, reader, tile);
  for_each_shared(tile, reader, [&](int i, Amplitude& shared) { held[i] = shared; });
}

// A dense gate on three or more qubits, as a matrix product in which each thread computes eight rows of a few columns.
// The tile is shared with the targets as its top bits. Afterwards three targets have the lowest register slots, and
// the others the top thread slots.
INLINE void multiply_wide(Held& held, Reader& reader, u32 place, u32 num_targets, char* tile,
                          const Amplitude* __restrict__ tables) {
  constexpr int COLUMNS = HELD / 8;
  struct alignas(16) Band {
    Amplitude rows[8];
  };
  share(held, reader, tile);
  const bool passes = reader.passes(place);
  const u32 registers = reader.pair().first & -u32(passes);
  const Pair table = reader.pair();  // Its offset, and whether there are controls.
  const int column_threads = (8 << THREAD_BITS) >> num_targets, band = threadIdx.x >> (THREAD_BITS + 3 - num_targets);
  const Band* matrix = reinterpret_cast<const Band*>(tables + table.first) + (band << num_targets);
  const Amplitude* inputs = reinterpret_cast<Amplitude*>(tile) + (threadIdx.x & (column_threads - 1));
  __syncthreads();

  FOR_EACH_WHERE(i, 0, 0) held[i] = {0, 0};
  Band next = matrix[0];  // Fetched one step ahead, so that the arithmetic hides the wait.
  _Pragma("unroll 2") for (int inner = 0, last = (1 << num_targets) - 1; inner <= last; inner++) {
    const Band entries = next;
    next = matrix[(inner + 1) & last];
    UNROLL for (int column = 0; column < COLUMNS; column++) {
      const Amplitude input = inputs[(inner * COLUMNS + column) * column_threads];
      UNROLL for (int row = 0; row < 8; row++) {
        held[8 * column + row] = times_plus(entries.rows[row], input, held[8 * column + row]);
      }
    }
  }
  if (table.second) {
    FOR_EACH_WHERE(i, 0, 0) {
      held[i] = select(registers & 1u << i, held[i], inputs[((8 * band + i % 8) * COLUMNS + i / 8) * column_threads]);
    }
  }
}
