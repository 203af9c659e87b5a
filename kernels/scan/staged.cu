// Scans of a tile in shared memory. `depths` threads share a line, and each holds RUN of its positions. A
// thread totals them, joins the totals of the threads before it, and runs the serial loop from there.
//
// Without LOOK_BACK a tile holds whole lines. With it a block takes one piece of its lines, by ticket. That
// starts from the value `depths` pieces back and the totals in between, so timing does not change the order.
// It waits for those with its positions in shared memory alone, which leaves the registers to other blocks.
// If PADDED, unused room follows a short last piece, so no thread has to test where its positions end.

constexpr int HELD = LOOK_BACK ? least(RUN, 11) : RUN;

extern "C" __global__ void __launch_bounds__(THREADS)
scan_staged(TILING STAGED(Out, out)
#if GATES
            STAGED(const Gate, gate)
#endif
            STAGED(const X, x), int depths
#if LOOK_BACK
            , unsigned groups, Long* status
#endif
) {
#if LOOK_BACK
  __shared__ unsigned ticket;
  __shared__ Real carries[THREADS];
  if (threadIdx.x == 0) ticket = atomicAdd((unsigned*)status, 1u);
  __syncthreads();
  const unsigned group = ticket % groups;
  const int piece = ticket / groups;
#else
  const unsigned group = blockIdx.x;
  const int piece = 0;
#endif
  TILE_OF(group)
  const Long done = Long(piece) * tile_positions;
  const int positions = least(n - done, Long(tile_positions));
  const Long first = REVERSE ? n - done - positions : done;
  if (IN_PLACE) x_place = out_place;
  const Staged<X> x = STAGE(x, first, positions);
  x.start_loading();
#if GATES
  const Staged<Gate> gate = STAGE(gate, first, positions);
  gate.start_loading();
#endif
  const Staged<Out> out = STAGE(out, first, positions);
  const int own = threadIdx.x / depths, depth = threadIdx.x % depths, together = THREADS / depths;
  const int start = REVERSE ? positions - 1 - depth * RUN : depth * RUN, way = REVERSE ? -1 : 1;
  const Divisor by_cols(tile.cols);
  await_copies<0>();
  __syncthreads();

  for (int line = own; line - own < tile.lines; line += together) {
    const bool exists = own < together && line < tile.lines;
    const int row = by_cols.into(line), col = line - row * tile.cols, count = exists ? positions - depth * RUN : 0;
    const Line<X> from = x.line(row, start, col, way);
    const Line<Out> to = out.line(row, start, col, way);
#if GATES
    const Line<Gate> gains = gate.line(row, start, col, way);
#endif
    const auto has = [&](int at) { return at < RUN && (PADDED || at < count); };
    const bool works = exists || !PADDED;
    State held[HELD];
    const auto hold = [&](int at) {
#pragma unroll
      for (int i = 0; i < HELD; ++i) {
        held[i] = State();
        if (has(at + i)) held[i].value = widen(from[at + i]);
#if GATES
        if (has(at + i)) held[i].gain = widen(gains[at + i]);
#endif
      }
    };
    const auto add_up = [&] {
      State total;
      Powers powers;
#pragma unroll
      for (int at = 0; at < RUN; at += HELD) {
        if (at) hold(at);
        if constexpr (ADDS_POWERS) {
          powers.add<HELD>([&](int i) { return held[i].value; });
        } else {
          State part = held[0];
#pragma unroll
          for (int i = 1; i < HELD; ++i) part.extend(held[i]);
          if (at) total.extend(part);
          else total = part;
        }
      }
      if constexpr (ADDS_POWERS) total.value = powers.total();
      return total;
    };
    if (PADDED && RunningPowers::SUITS_RESULTS && exists) {  // what lies there could decide how its warp rounds
#pragma unroll 1
      for (int i = most(count, 0); i < RUN; ++i) from[i] = X{};
    }
    if (works) hold(0);
    Real value = identity();
    State total;
    if (LOOK_BACK || depths > 1) {
      if (works) total = add_up();
      const State before = joined_before(total, depth, depths);
#if LOOK_BACK
      const bool last = exists && depth == depths - 1;
      Word* const slot = (Word*)status + TICKET_WORDS + (Long(ticket) * tile_cols + col) * SLOT_WORDS;
      State whole = before, above;
      whole.extend(total);
      if (last) publish<1>(slot, VALUE, whole.value);
      if (last && GATED) publish<1>(slot, GAIN, whole.gain);
      Word* const theirs = slot - Long(depths - depth) * groups * tile_cols * SLOT_WORDS;
      for (bool head, found = !exists || piece + depth < depths; !found;) {
        found = fetch<1>(theirs, depth ? VALUE : LAST, above.value, head);
#if GATES
        if (depth) found &= fetch<1>(theirs, GAIN, above.gain, head);
#endif
      }
      State earlier = joined_before(above, depth, depths);
      earlier.extend(above);
      if (last) publish<1>(slot, LAST, whole.after(carries[own] = earlier.value));
      __syncthreads();
      if (exists) value = carries[own];
#endif
      value = before.after(value);
    }
    const auto write = [&](const auto& after) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) {
        if (HELD < RUN && i % HELD == 0) hold(i);
        const Real previous = value;
        value = after(held[i % HELD]);
        Out result;
        narrow(result, EXCLUSIVE ? previous : value);
        if (has(i)) to[i] = result;
      }
    };
    if constexpr (RunningPowers::SUITS_RESULTS) {
      RunningPowers powers{float(value)};
      if (!__any_sync(ALL_LANES, count > 0 && !RunningPowers::suits(value, total.value))) {
        if (works) write([&](const State& own) { return powers.after(own.value); });
        continue;
      }
    }
    if (works) write([&](const State& own) { return own.after(value); });
  }
  __syncthreads();
  out.store();
}
