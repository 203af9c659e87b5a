// The state that CUDA C++ scans carry, and how their tiles hand it on.

constexpr bool GATED = OP == op_recurrence;

__device__ __forceinline__ Real identity() { return Real(IDENTITY); }

// What some positions do to the value before them. One with a `head` holds the start of a segment.
struct State {
  Real value = identity();
#if GATES
  Real gain = 1;
#else
  static constexpr Real gain = 1;
#endif
#if SEGMENTS
  bool head = false;
#else
  static constexpr bool head = false;
#endif

  // As in the Triton variants, zero times anything but NaN is zero. Finite gains need no CARE for that.
  template <bool CARE = true> __device__ __forceinline__ Real after(Real before) const {
    const Real joined = GATED ? gain * before + value : join(before, value);
    return head | (GATED & CARE & (before == 0) & (gain == gain)) ? value : joined;
  }

  template <bool CARE = true> __device__ __forceinline__ void extend(const State& later) {
    value = later.after<CARE>(value);
#if GATES
    const bool cancelled = ((gain == 0) & (later.gain == later.gain)) | ((later.gain == 0) & (gain == gain));
    gain = CARE & cancelled ? 0 : gain * later.gain;
#endif
#if SEGMENTS
    head |= later.head;
#endif
  }
};

// Each 32 bits of a number go in a word of their own, with a flag, so no word waits for another. The words of
// a slot lie APART.
typedef volatile unsigned long long Word;
constexpr int WORDS = sizeof(Real) / 4, TICKET_WORDS = 16;
enum { LAST, VALUE, GAIN };
constexpr int SLOT_WORDS = (GATED ? 3 : 2) * WORDS;

template <int APART> __device__ __forceinline__ void publish(Word* slot, int part, Real x, bool head = false) {
  unsigned bits[WORDS];
  memcpy(bits, &x, sizeof x);
#pragma unroll
  for (int w = 0; w < WORDS; ++w) slot[(part * WORDS + w) * APART] = (unsigned long long)bits[w] << 32 | head << 1 | 1;
}

// False if it is not there yet.
template <int APART> __device__ __forceinline__ bool fetch(Word* slot, int part, Real& x, bool& head) {
  unsigned bits[WORDS], flags = 3;
#pragma unroll
  for (int w = 0; w < WORDS; ++w) {
    const unsigned long long word = slot[(part * WORDS + w) * APART];
    bits[w] = word >> 32, flags &= word;
  }
  memcpy(&x, bits, sizeof x);
  head = flags & 2;
  return flags & 1;
}
