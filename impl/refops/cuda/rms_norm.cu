// RMSNorm: r = 1/√(Σx²/D + eps). C is the compute type.
#define _CG_LIMIT_INCLUDED_DEPENDENCIES  // saves NVRTC most of a second
#include <cooperative_groups.h>

#include "rows.cuh"

template <class C, class Values>
__device__ C sum_of_squares(const Values& x) {
  C sum = 0;
#pragma unroll
  for (int e = 0; e < ELEMENTS; ++e) sum += C(x[e]) * C(x[e]);
  return sum;
}

// ---- Rows.

template <class C, class Values>
__device__ C inverse_rms_of_row(const Values& row, Index width, float eps) {
  C squares = 0;
  row.for_each_tile([&](auto, const auto& xs) { squares += sum_of_squares<C>(xs); });
  return inverse_rms(sum_over_x(squares), width, eps);
}

// x·r, rounded to R, times gamma + gamma_offset. R is float where nothing is to be rounded.
template <class R>
__device__ auto gained(float r, float gamma_offset) {
  return [=](float x, float gamma) { return widen(R(x * r)) * (gamma + gamma_offset); };
}

template <int N, class T, class R>
__global__ void __launch_bounds__(MAX_THREADS)
rms_norm_forward(Index rows, Index width, const T* x, const T* gamma, float gamma_offset, float eps,
                 T* y) {
  for_each_row<N>(rows, width, [&](Index row, bool, Share<N> share) {
    const Index start = row * width;
    const auto values = stored_row(share, x + start);
    const auto normalized = gained<R>(inverse_rms_of_row<float>(values, width, eps), gamma_offset);
    values.for_each_tile([&](Share<N> tile, const auto& xs) {
      tile.store(y + start, normalized, xs, tile.load(gamma));
    });
  });
}

// Two fragments, read as their FP32 sum.
template <class T, int N>
struct Sum {
  Fragment<T, N> a, b;

  __device__ float operator[](int e) const { return a[e] + b[e]; }
};

// residual is written only in the last pass, so a tile that is read again gives the unrounded sum.
template <int N, class T, class R>
__global__ void __launch_bounds__(MAX_THREADS)
add_rms_norm(Index rows, Index width, const T* x, T* residual, const T* gamma, float gamma_offset,
             float eps, T* y) {
  for_each_row<N>(rows, width, [&](Index row, bool, Share<N> share) {
    const Index start = row * width;
    const auto values = computed_row(share, [=](Share<N> tile) {
      return Sum<T, N>{tile.load(x + start), tile.load(residual + start)};
    });
    const auto normalized = gained<R>(inverse_rms_of_row<float>(values, width, eps), gamma_offset);
    values.for_each_tile([&](Share<N> tile, const auto& sums) {
      tile.store(residual + start, [](float sum) { return sum; }, sums);
      tile.store(y + start, normalized, sums, tile.load(gamma));
    });
  });
}

// The strided op when stride is 1: y = x·r·scale + bias. bias and inv_rms may be null.
template <int N, class X, class S, class Y, class C>
__global__ void __launch_bounds__(MAX_THREADS)
rms_norm_rows(Index rows, Index width, const X* x, const S* scale, const S* bias, float eps, Y* y,
              C* inv_rms) {
  for_each_row<N>(rows, width, [&](Index row, bool live, Share<N> share) {
    const Index start = row * width;
    const auto values = stored_row(share, x + start);
    const C r = inverse_rms_of_row<C>(values, width, eps);
    if (inv_rms && live && threadIdx.x == 0) inv_rms[row] = r;

    const auto normalized = [=](C x, C scale, C bias) { return x * r * scale + bias; };
    values.for_each_tile([&](Share<N> tile, const auto& xs) {
      const auto biases = bias ? tile.load(bias) : Fragment<S, N>{};
      tile.store(y + start, normalized, xs, tile.load(scale), biases);
    });
  });
}

// P = Σ x·dy·gamma and dx = r·(gamma·dy − x·r²·P/D). Each block also writes Σ dy·x·r over its
// own rows to its row of `partials`. That sum is kept in registers for the first tile, and in place
// for further tiles, which only a block of one row has.
template <int N, class T>
__global__ void __launch_bounds__(MAX_THREADS)
rms_norm_backward(Index rows, Index width, const T* x, const T* gamma, const T* dy, float eps,
                  T* dx, float* partials) {
  float* const partial = partials + blockIdx.x * width;
  const auto columns = first_share<N>(width);
  float sums[ELEMENTS] = {};
  for (auto rest = columns.after(1); rest.any(); rest = rest.after(1))
    rest.store(partial, [] { return 0; });

  for_each_row<N>(rows, width, [&](Index row, bool live, Share<N> share) {
    const Index start = row * width;
    float squares = 0, p = 0;
    const auto add = [&](const auto& xs, const auto& dys, const auto& gammas) {
      squares += sum_of_squares<float>(xs);
#pragma unroll
      for (int e = 0; e < ELEMENTS; ++e) p += xs[e] * (dys[e] * gammas[e]);
    };
    for (auto rest = share.after(1); rest.any(); rest = rest.after(1))
      add(rest.load(x + start), rest.load(dy + start), rest.load(gamma));
    const auto xs = share.load(x + start), dys = share.load(dy + start), gammas = share.load(gamma);
    add(xs, dys, gammas);
    squares = sum_over_x(squares);
    p = sum_over_x(p);
    if (!live) return;

    const float r = inverse_rms(squares, width, eps);
    const float slope = r * r * (p / float(width));
    const auto gradient = [=](float x, float dy, float g) { return r * (g * dy - x * slope); };
    const auto summed = [=](float sum, float x, float dy) { return sum + dy * x * r; };
    share.store(dx + start, gradient, xs, dys, gammas);
#pragma unroll
    for (int e = 0; e < ELEMENTS; ++e) sums[e] = summed(sums[e], xs[e], dys[e]);
    for (auto rest = share.after(1); rest.any(); rest = rest.after(1)) {
      const auto xs = rest.load(x + start), dys = rest.load(dy + start);
      rest.store(dx + start, gradient, xs, dys, rest.load(gamma));
      rest.store(partial, summed, rest.load(partial), xs, dys);
    }
  });

#pragma unroll
  for (int e = 0; e < ELEMENTS; ++e) sums[e] = sum_over_y(sums[e]);
  if (threadIdx.y == 0) columns.store(partial, [](float sum) { return sum; }, sums);
}

// ---- Columns. A block takes BLOCK_X columns at a time, and blockDim.y threads share each.

// dgamma += the sum of the rows of `partials`, in FP32 and rounded once.
template <class T>
__global__ void add_partials(Index rows, Index width, const float* partials, T* dgamma) {
  for_each_item(width, threadIdx.x, BLOCK_X, [&](Index column, bool live) {
    float sum = 0;
#pragma unroll 8
    for (Index row = threadIdx.y; row < rows; row += blockDim.y)
      sum += partials[row * width + column];
    sum = sum_over_y(sum);
    if (live && threadIdx.y == 0) dgamma[column] = T(widen(dgamma[column]) + sum);
  });
}

// The strided op when stride is above 1. A thread takes N neighbouring columns. This op's y is
// never its x, and saying so lets a thread load ahead of its stores.
template <int N, class X, class S, class Y, class C>
__global__ void __launch_bounds__(MAX_THREADS)
rms_norm_columns(Index outer, Index inner, Index stride, const X* __restrict__ x,
                 const S* __restrict__ scale, const S* __restrict__ bias, float eps,
                 Y* __restrict__ y, C* inv_rms) {
  for_each_item(outer * stride / N, threadIdx.x, BLOCK_X, [&](Index item, bool live) {
    const Index column = item * N;
    const Index start = column / stride * inner * stride + column % stride;
    const Index end = live ? inner : 0;
    C squares[N] = {}, r[N];
#pragma unroll 4
    for (Index i = threadIdx.y; i < end; i += blockDim.y) {
      const auto xs = load_pack<N>(x + start + i * stride);
#pragma unroll
      for (int k = 0; k < N; ++k) squares[k] += C(xs[k]) * C(xs[k]);
    }
#pragma unroll
    for (int k = 0; k < N; ++k) {
      r[k] = inverse_rms(sum_over_y(squares[k]), inner, eps);
      if (inv_rms && live && threadIdx.y == 0) inv_rms[column + k] = r[k];
    }
#pragma unroll 4
    for (Index i = threadIdx.y; i < end; i += blockDim.y) {
      const auto xs = load_pack<N>(x + start + i * stride);
      const C gain = widen(scale[i]), shift = bias ? widen(bias[i]) : 0;
      store_pack<N>(y + start + i * stride,
                    [&](int k) { return C(xs[k]) * r[k] * gain + shift; });
    }
  });
}

// ---- One whole vector. `partials` holds a sum of squares per block and belongs to the call.

__device__ inline void write_partial(float squares, float* partials) {
  squares = sum_over_x(squares);
  if (threadIdx.x == 0) partials[blockIdx.x] = squares;
}

__device__ inline float inverse_rms_of(const float* partials, Index count, Index size, float eps) {
  float squares = 0;
  for (Index i = threadIdx.x; i < count; i += BLOCK_X) squares += partials[i];
  return inverse_rms(sum_over_x(squares), size, eps);
}

__device__ inline auto affine(float r, float gamma, float beta) {
  return [=](float x) { return x * r * gamma + beta; };
}

// With a block per tile, all on the device at once, x is read once and waits in registers.
template <int N, class T>
__global__ void vector_cooperative(Index size, const T* x, float gamma, float beta, float eps, T* y,
                                   float* partials) {
  const auto share = block_share<N>(size);
  const auto xs = share.load(x);
  write_partial(sum_of_squares<float>(xs), partials);
  cooperative_groups::this_grid().sync();
  share.store(y, affine(inverse_rms_of(partials, gridDim.x, size, eps), gamma, beta), xs);
}

// A longer vector takes three kernels: the sums, r from one block, and y.
template <int N, class T>
__global__ void vector_squares(Index size, const T* x, float* partials) {
  float squares = 0;
  for (auto share = block_share<N>(size); share.any(); share = share.after(gridDim.x))
    squares += sum_of_squares<float>(share.load(x));
  write_partial(squares, partials);
}

template <class C>
__global__ void vector_inverse_rms(Index size, Index count, const C* partials, float eps, C* r) {
  const C value = inverse_rms_of(partials, count, size, eps);
  if (threadIdx.x == 0) *r = value;
}

template <int N, class T>
__global__ void vector_normalize(Index size, const T* x, const float* r, float gamma, float beta,
                                 T* y) {
  map<N>(size, y, affine(*r, gamma, beta), x);
}
