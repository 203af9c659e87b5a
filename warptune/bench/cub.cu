// CUB's device-wide algorithms behind one C signature. As in CUB itself, a call with no scratch
// only reports how much it needs. `length` is that of a row; y is a second input or null.
#include <cub/cub.cuh>
#include <cuda/functional>
#include <cuda_bf16.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>

#define PEER(name, In, Out)                                                                     \
  extern "C" int name(void *scratch, size_t *bytes, const In *x, const In *y, Out *out, int n, \
                      int length, cudaStream_t stream)

struct Widen {
  __host__ __device__ float operator()(__nv_bfloat16 value) const { return __bfloat162float(value); }
};
struct Narrow {
  __host__ __device__ __nv_bfloat16 operator()(float value) const { return __float2bfloat16(value); }
};
struct RowOf {
  int length;
  __host__ __device__ int operator()(int index) const { return index / length; }
};
struct RowStart {
  int length;
  __host__ __device__ int operator()(int row) const { return row * length; }
};
struct Product {
  const float *x, *y;
  __host__ __device__ float operator()(int index) const { return x[index] * y[index]; }
};

template <class Function> auto over_indices(Function function) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int>(0), function);
}

PEER(scan_sum_float32, float, float) { return cub::DeviceScan::InclusiveSum(scratch, *bytes, x, out, n, stream); }

PEER(scan_sum_float64, double, double) { return cub::DeviceScan::InclusiveSum(scratch, *bytes, x, out, n, stream); }

// Carried in float32, as ours is: a bfloat16 carry stops growing at 256.
PEER(scan_sum_bfloat16, __nv_bfloat16, __nv_bfloat16) {
  return cub::DeviceScan::InclusiveSum(scratch, *bytes, thrust::make_transform_iterator(x, Widen{}),
                                       thrust::make_transform_output_iterator(out, Narrow{}), n, stream);
}

PEER(scan_max_float32, float, float) {
  return cub::DeviceScan::InclusiveScan(scratch, *bytes, x, out, cuda::maximum<>{}, n, stream);
}

PEER(scan_sum_float32_rows, float, float) {
  return cub::DeviceScan::InclusiveSumByKey(scratch, *bytes, over_indices(RowOf{length}), x, out, n,
                                            cuda::std::equal_to<>{}, stream);
}

PEER(reduce_sum_float32, float, float) { return cub::DeviceReduce::Sum(scratch, *bytes, x, out, n, stream); }

PEER(reduce_sum_float32_rows, float, float) {
  auto starts = over_indices(RowStart{length});
  return cub::DeviceSegmentedReduce::Sum(scratch, *bytes, x, out, n / length, starts, starts + 1, stream);
}

// The maximum itself goes to the word after the position.
PEER(reduce_argmax_float32, float, long long) {
  return cub::DeviceReduce::ArgMax(scratch, *bytes, x, reinterpret_cast<float *>(out + 1), out, n, stream);
}

PEER(dot_sum_float32, float, float) {
  return cub::DeviceReduce::Sum(scratch, *bytes, over_indices(Product{x, y}), out, n, stream);
}
