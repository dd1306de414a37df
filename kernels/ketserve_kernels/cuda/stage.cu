// One pass over the state that interprets a stage of gates. Nothing is compiled for a circuit.
// Defined when compiled: Real, HELD_BITS, THREAD_BITS, BLOCKS_PER_SM, PROGRAM_CELLS, PROGRAM_CONSTANTS, MOST_SUMS,
// and HAS_DIALS. Dials have a build of their own, so that they cost other circuits nothing.
#include "dials.cuh"
#include "shared.cuh"

extern __shared__ __align__(16) char shared_tile[];

INLINE Amplitude* runs_on(Amplitude* from, u32 runs) {
#ifdef __CUDA_ARCH__
  // One instruction, where the compiler would choose four.
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(from) : "r"(runs), "n"(sizeof(Amplitude) << RUN_BITS));
  __builtin_assume(__isGlobal(from));
  return from;
#else
  return from + (i64(runs) << RUN_BITS);
#endif
}

// The thread's first amplitude.
INLINE Amplitude* thread_origin(Amplitude* state, const Program& program, const Placement& placement, u32 block) {
  u32 run = block;
  UNROLL for (int bit = 0; bit < TILE_BITS - RUN_BITS; bit++) run += run & program.from_bit[bit];
  run ^= combine<THREAD_BITS - RUN_BITS>(placement.thread_bits + RUN_BITS, threadIdx.x >> RUN_BITS);
  return runs_on(state + threadIdx.x % (1 << RUN_BITS), run);
}

INLINE void load(Held& held, Amplitude* state, const Program& program, u32 block) {
  Amplitude* origin = thread_origin(state, program, program.load, block);
  if (program.asleep_threads | program.asleep_registers) {
    const u32 asleep = threadIdx.x & program.asleep_threads ? ~0u : program.asleep_registers;
    FOR_EACH_WHERE(i, 0, 0) held[i] = asleep & 1u << i ? Amplitude{0, 0} : *runs_on(origin, program.load.registers[i]);
  } else {
    FOR_EACH_WHERE(i, 0, 0) held[i] = *runs_on(origin, program.load.registers[i]);
  }
}

INLINE void store(const Held& held, Amplitude* state, const Program& program, u32 block) {
  Amplitude* origin = thread_origin(state, program, program.store, block);
  __syncthreads();  // A thread stores where others loaded, even if nothing was transposed.
  FOR_EACH_WHERE(i, 0, 0) *runs_on(origin, program.store.registers[i]) = held[i];
}

#if HAS_DIALS
#define ON_DIAL_PHASE(MASK) case DIAL_PHASE + MASK: dial_phase<MASK>(held, reader, place, count, room, sums); break;
#define ON_TURN(FIRST, MASK, FROM) case FIRST + MASK: turn<MASK, FROM>(held, count, room, sums); break;
#else
#define ON_DIAL_PHASE(MASK)
#define ON_TURN(FIRST, MASK, FROM)
#endif

#define ON_ONE(SLOT)                                                                  \
  ON_TURN(TURN, (1 << SLOT), 0) ON_DIAL_PHASE((1 << SLOT))                                \
  case ROTATE + SLOT: rotate<1 << SLOT>(held, reader, place, count); break;           \
  case FLIP + SLOT: flip<1 << SLOT>(held, reader, place, count); break;               \
  case MATRIX_1 + SLOT: mix<true, 1 << SLOT, 0, 1 << SLOT>(held, reader, place); break;      \
  case PHASE + (1 << SLOT): phase<1 << SLOT>(held, reader, place, count); break;

#define ON_MASKS(LOW, HIGH)                                                           \
  ON_TURN(TURN, LOW + HIGH, 0) ON_TURN(EXCHANGE_TURN, LOW + HIGH, LOW) ON_DIAL_PHASE(LOW + HIGH) \
  case PHASE + LOW + HIGH: phase<LOW + HIGH>(held, reader, place, count); break;      \
  case EXCHANGE + LOW + HIGH: mix<false, LOW + HIGH, LOW, HIGH>(held, reader, place); break;  \
  case CHANNEL + LOW + HIGH: channel<LOW, HIGH>(held, reader); break;                 \
  case MATRIX_2 + LOW + HIGH: mix<false, LOW + HIGH, 0, LOW, HIGH, LOW + HIGH>(held, reader, place); break;

#define ON_TWO(LOW, HIGH) ON_MASKS((1 << LOW), (1 << HIGH))

#define ON_FOUR(SPARE)                                                  \
  case AVERAGE + 3 * SPARE: average<SPARE, 0>(held, reader); break;     \
  case AVERAGE + 3 * SPARE + 1: average<SPARE, 1>(held, reader); break; \
  case AVERAGE + 3 * SPARE + 2: average<SPARE, 2>(held, reader); break;

extern "C" __global__ void __launch_bounds__(1 << THREAD_BITS, BLOCKS_PER_SM)
    run_stage(Amplitude* state, const Amplitude* __restrict__ tables, const __grid_constant__ Program program,
              const __grid_constant__ Constants constants, const __grid_constant__ Dials dials) {
  const u32 block = blockIdx.x + (HAS_DIALS ? dials.first_block : 0), place = block << THREAD_BITS | threadIdx.x;
  const bool sums = HAS_DIALS && dials.parts;
  DialRoom& room = *reinterpret_cast<DialRoom*>(shared_tile + (sizeof(Amplitude) << TILE_BITS));
  Held held;
  load(held, state, program, block);
  if (HAS_DIALS) load_dials(room, dials, block);

  Reader reader{program, constants};
  KEEP_LOOP for (int instruction = 0; instruction < program.num_instructions; instruction++) {
    const auto [opcode, count] = reader.pair();
    switch (opcode) {
      ON_ONE(0) ON_ONE(1) ON_ONE(2) ON_ONE(3)
      ON_TWO(0, 1) ON_TWO(0, 2) ON_TWO(1, 2) ON_TWO(0, 3) ON_TWO(1, 3) ON_TWO(2, 3) ON_FOUR(4)
#if HELD_BITS > 4
      ON_ONE(4) ON_TWO(0, 4) ON_TWO(1, 4) ON_TWO(2, 4) ON_TWO(3, 4)
      ON_FOUR(0) ON_FOUR(1) ON_FOUR(2) ON_FOUR(3)
#endif
      ON_DIAL_PHASE(0)
      case TRANSPOSE: transpose(held, reader, shared_tile); break;
      case PHASE: phase<0>(held, reader, place, count); break;
      case PHASE_WHERE: phase_where(held, reader, place, count); break;
      case MATRIX_2_WHERE: mix<true, 3, 0, 1, 2, 3>(held, reader, place); break;
      case WIDE: multiply_wide(held, reader, place, count, shared_tile, tables); break;
      case LOOKUP: look_up(held, reader, place, count, tables); break;
      case PARITY: parity(held, reader, place, tables); break;
      default: __builtin_unreachable();
    }
  }
  store(held, state, program, block);
  if (sums) publish(room.tallies, dials.count, dials.parts);
}
