// Enough of CUDA to run the built-in kernels on the CPU. Each thread is a coroutine. A warp runs as far as
// it can before the next one starts, so a missing barrier shows. Shared memory starts as NaN.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
constexpr int MOST_SHARED = 228 * 1024, STACK = 64 * 1024;
alignas(16) unsigned char dynamic_shared[MOST_SHARED + 4096];

namespace emulated {
enum Waiting { WARP, BLOCK, DONE };
struct Thread { ucontext_t context; Waiting waiting; int turn; long long offered[2]; };
Thread threads[1024];
ucontext_t scheduler;
void (*body)();
void *function, **arguments;
char stacks[1024 * STACK];

void wait(Waiting on) {
  threads[threadIdx.x].waiting = on;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

template <class T> T exchange(T value, unsigned lane) {
  Thread& self = threads[threadIdx.x];
  memcpy(&self.offered[self.turn ^= 1], &value, sizeof value);
  wait(WARP);
  memcpy(&value, &threads[threadIdx.x / 32 * 32 + lane % 32].offered[self.turn], sizeof value);
  return value;
}

void run_block() {
  for (unsigned t = 0; t < blockDim.x; ++t) {
    getcontext(&threads[t].context);
    threads[t].context.uc_stack = {&stacks[t * STACK], 0, STACK};
    threads[t].waiting = BLOCK, threads[t].turn = 0;
    makecontext(&threads[t].context, [] { body(), wait(DONE); }, 0);
  }
  for (bool alive = true; std::exchange(alive, false);)
    for (unsigned warp = 0; warp < blockDim.x; warp += 32)
      for (bool ran = true, released = true; std::exchange(ran, false); released = false)
        for (threadIdx.x = warp; threadIdx.x < warp + 32; ++threadIdx.x)
          if (threads[threadIdx.x].waiting == (released ? BLOCK : WARP)) {
            swapcontext(&scheduler, &threads[threadIdx.x].context);
            alive = ran = true;
          }
}

// Returns whether every block kept within its shared memory.
template <class... A, size_t... I>
bool launch(void (*kernel)(A...), std::index_sequence<I...>, void** table, int blocks, int size, int shared) {
  function = (void*)kernel, arguments = table;
  body = [] { ((void (*)(A...))function)(*(A*)arguments[I]...); };
  gridDim.x = blocks, blockDim.x = size;
  const int watched = shared + 4096;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    memset(dynamic_shared, 0xff, watched);
    run_block();
    for (int at = shared; at < watched; ++at)
      if (dynamic_shared[at] != 0xff) return false;
  }
  return true;
}

template <class... A> auto positions(void (*)(A...)) { return std::index_sequence_for<A...>(); }
template <template <unsigned...> class List, unsigned... N> int numbers(List<N...>, int* to) {
  return ((*to++ = N), ..., sizeof...(N));
}
constexpr unsigned distance(const char* bytes, const void* field) {
  unsigned at = 0;
  while (bytes + at != field) ++at;
  return at;
}
}  // namespace emulated

#define WARPTUNE_OFFSET(field) emulated::distance(Static_<T_>::object_.bytes_, (const void*)&field)
#define EXPORT(kernel, ...)                                                                \
  extern "C" int types(int* to) { return emulated::numbers(__VA_ARGS__(), to); }           \
  extern "C" int launch(void** table, int blocks, int size, int shared) {                  \
    return emulated::launch(kernel, emulated::positions(kernel), table, blocks, size, shared); \
  }

inline void __syncthreads() { emulated::wait(emulated::BLOCK); }
inline void __syncwarp() { emulated::wait(emulated::WARP); }
inline unsigned atomicAdd(unsigned* to, unsigned x) { return std::exchange(*to, *to + x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
template <class T> T __shfl_sync(unsigned, T x, int lane, int width = 32) {
  return emulated::exchange(x, threadIdx.x / width * width + lane % width);
}
template <class T> T __shfl_xor_sync(unsigned, T x, int mask) { return emulated::exchange(x, threadIdx.x ^ mask); }
template <class T> T __shfl_up_sync(unsigned, T x, unsigned by, int width = 32) {
  return emulated::exchange(x, threadIdx.x - (threadIdx.x % width >= by ? by : 0));
}
template <class T> T __shfl_down_sync(unsigned, T x, unsigned by, int width = 32) {
  return emulated::exchange(x, threadIdx.x + (threadIdx.x % width + by < width ? by : 0));
}
