// Neighbouring elements in registers. They stay as they were loaded, so that small ones share a register.

template <int BYTES> struct Moved { typedef Pack<unsigned, BYTES / 4> Type; };
template <> struct Moved<2> { typedef unsigned short Type; };
template <> struct Moved<1> { typedef unsigned char Type; };

// They move MOVE bytes at a time, from and to an address that is a multiple of it.
template <class T, int N, int MOVE> struct Elements {
  typedef typename Moved<MOVE>::Type Piece;
  static constexpr int PIECES = N * sizeof(T) / MOVE;
  Piece pieces[PIECES];

  __device__ __forceinline__ void load(const T* from) {
#pragma unroll
    for (int i = 0; i < PIECES; ++i) pieces[i] = ((const Piece*)from)[i];
  }

  __device__ __forceinline__ T operator[](int i) const {
    T x;
    memcpy(&x, (const char*)pieces + i * sizeof(T), sizeof(T));
    return x;
  }

  __device__ static __forceinline__ void store(T* to, const T (&values)[N]) {
    Piece packed[PIECES];
    memcpy(packed, values, sizeof packed);
#pragma unroll
    for (int i = 0; i < PIECES; ++i) ((Piece*)to)[i] = packed[i];
  }
};
