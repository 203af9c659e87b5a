// What the window kernels share. A block takes a chunk of LINES lines, a STEP of positions at a time, and
// each thread a group of RUN adjacent positions. RUN is odd, so that the groups start in different banks.
//
// With ACROSS, neighbouring lanes take neighbouring lines. Otherwise they move neighbouring positions, and
// trade them for their own groups in shared memory.
// OUTER lists the axes that number the lines, from the innermost: (size, input stride, output stride).

typedef decltype(widen(T())) Real;
constexpr int GROUPS = THREADS / LINES, STEP = GROUPS * RUN, LANES = least(GROUPS, 32), APART = ACROSS ? 1 : LANES;

#define LINE_PARAMETERS \
  const T *__restrict__ in, T *__restrict__ out, Index n, Index in_step, Index out_step, Index lines, Index chunk OUTER(PARAMETER)
#define PARAMETER(i) , Index size##i, Long in##i, Long out##i
#define THIS_LINE Line(in, out, n, in_step, out_step, lines, chunk) OUTER(DESCEND)
#define DESCEND(i) .descend(size##i, in##i, out##i)

struct Line {
  const T* __restrict__ in;
  T* __restrict__ out;
  Index in_step, out_step, number, rest, chunks, piece, start, end;  // a line past the last one ends at 0
  int own, group, mine;  // the i-th element that this thread moves lies at mine + i * APART within a step

  __device__ __forceinline__ Line(const T* in, T* out, Index n, Index in_step, Index out_step, Index lines, Index chunk)
      : in(in), out(out), in_step(UNIT ? 1 : in_step), out_step(UNIT ? 1 : out_step), chunks((n + chunk - 1) / chunk) {
    own = ACROSS ? threadIdx.x % LINES : threadIdx.x / GROUPS;
    group = ACROSS ? threadIdx.x / LINES : threadIdx.x % GROUPS;
    mine = ACROSS ? group * RUN : group / LANES * LANES * RUN + group % LANES;
    const unsigned count = chunks, sets = gridDim.x / count;
    rest = number = Index(ACROSS ? blockIdx.x % sets : blockIdx.x / count) * LINES + own;
    piece = ACROSS ? blockIdx.x / sets : blockIdx.x % count;
    start = piece * chunk, end = number < lines ? n : 0;
  }

  __device__ __forceinline__ Line descend(Index size, Long in_stride, Long out_stride) {
    in += rest % size * in_stride, out += rest % size * out_stride, rest /= size;
    return *this;
  }

  // This thread's share of the step at `first`, with zeros outside [low, high).
  __device__ __forceinline__ void load(T (&to)[RUN], Index first, Index low, Index high) const {
    const T* source = in + Long(first + mine) * in_step;
    const int from = within(low - first - mine), until = within(high - first - mine);
    if (from == 0 && until > (RUN - 1) * APART) {
#pragma unroll
      for (int i = 0; i < RUN; ++i, source += Long(APART) * in_step) to[i] = *source;
    } else {
#pragma unroll
      for (int i = 0; i < RUN; ++i, source += Long(APART) * in_step) to[i] = i * APART >= from && i * APART < until ? *source : T{};
    }
  }

  // Stores this thread's group of the step at `first`. `spare` is shared memory for the line's STEP elements.
  __device__ __forceinline__ void store(Real (&sums)[RUN], Index first, Real* spare) const {
    if (!ACROSS) trade(sums, spare + group * RUN, 1, spare + mine, APART);
    T* target = out + Long(first + mine) * out_step;
    const int until = within(end - first - mine);
#pragma unroll
    for (int i = 0; i < RUN; ++i, target += Long(APART) * out_step)
      if (i * APART < until) narrow(*target, sums[i]);
  }

  __device__ static __forceinline__ void trade(Real (&values)[RUN], Real* to, int to_step, const Real* from, int from_step) {
#pragma unroll
    for (int i = 0; i < RUN; ++i) to[i * to_step] = values[i];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < RUN; ++i) values[i] = from[i * from_step];
    __syncwarp();
  }

  __device__ static __forceinline__ int within(Index at) { return least(most(at, Index(0)), Index(STEP)); }
};
