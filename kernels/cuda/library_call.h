#ifndef GRAPNEL_KERNELS_CUDA_LIBRARY_CALL_H_
#define GRAPNEL_KERNELS_CUDA_LIBRARY_CALL_H_

#include <optional>
#include <utility>
#include <variant>

#include "base/arithmetic.h"
#include "graph/kinds.h"
#include "kernels/cuda/device/elements.h"

// What is asked of cuDNN and cuBLASLt, in plain data.

namespace grapnel::cuda {

// The arguments of every call. Those of the epilogue are present as its description says.
// clang-format off
enum LibraryArgument {
  kResult, kFirst, kSecond, kBias, kSide, kStatistics, kResultGradient, kWorkspace,
  kFirstGradient, kSecondGradient, kThirdGradient, kLibraryArgumentCount,
};
// clang-format on
// Attention and the norms have no epilogue, and use its places for these.
inline constexpr LibraryArgument kValues = kSide, kMeans = kSide;

// kForwardToTrain also writes a float of kStatistics for each row, and a centered norm one of
// kMeans. kBackward reads those and kResultGradient, and writes the gradients of three operands,
// each laid out as its operand is.
enum class Phase { kForward, kForwardToTrain, kBackward };

// Sizes in cuDNN's order: N, C and space for an image; K, C per group and space for a filter.
struct TensorLayout {
  Ints dims, strides;
  Element element = Element::kF32;

  // With the second axis innermost.
  static TensorLayout ChannelsLast(Ints dims, Element element) {
    Ints strides(dims.size(), 1);
    int64_t stride = dims[1];
    for (size_t axis = dims.size() - 1; axis >= 2; --axis)
      strides[axis] = std::exchange(stride, stride * dims[axis]);
    strides[0] = stride;
    return {std::move(dims), strides, element};
  }
  static TensorLayout RowMajor(const Ints& dims, Element element) {
    return {dims, StridesOf(dims), element};
  }
};

// activation(core + side + bias). The bias and the side input have the result's type.
struct LibraryEpilogue {
  bool bias = false, side = false;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
};

struct ConvCall {
  // The first and second arguments are x and w, dy and w, or dy and x.
  enum Direction { kForward, kInputGradient, kFilterGradient };
  Direction direction = kForward;
  TensorLayout x, w, y;  // With two or three spatial axes.
  Ints strides, dilations, before, after;
  LibraryEpilogue epilogue;
  bool allows_tf32 = false;
  bool allows_winograd = true;  // And FFT.

  const TensorLayout& result() const {
    return direction == kForward ? y : direction == kInputGradient ? x : w;
  }
  const TensorLayout& first() const { return direction == kForward ? x : y; }
  const TensorLayout& second() const { return direction == kFilterGradient ? x : w; }
};

// Row-major [m, k] times [k, n]. The epilogue has at most a Relu or the tanh GELU.
struct MatMulCall {
  int64_t m = 0, n = 0, k = 0, batch = 1;
  int64_t a_stride = 0, b_stride = 0;  // Between the matrices of a batch.
  bool transpose_a = false, transpose_b = false;
  Element element = Element::kF32;
  Element result_element = Element::kF32;  // The factors' type or f32, and for bytes i32.
  LibraryEpilogue epilogue;
  bool allows_tf32 = false;
};

// softmax(scale * q * k' + bias) * v, each [batch, heads, rows, columns]. The first and second
// arguments are q and k. With fewer heads in k and v, neighbouring heads of q share one. The bias
// has one or all of the batch, and of the heads. A row's statistic is the logarithm of the sum of
// its scores' exponentials. The gradients are those of q, k and v.
struct AttentionCall {
  TensorLayout q, k, v, result;
  std::optional<TensorLayout> bias;
  float scale = 1;
  Phase phase = Phase::kForward;
};

// LayerNorm over each row of the first argument, or RMSNorm if it does not center. The second is
// the scale, which like the bias is f32. A row's statistic is the inverse of its deviation. The
// gradients are those of x, the scale and the bias.
struct NormCall {
  int64_t rows = 0, columns = 0;
  bool centers = true;
  float epsilon = 0;
  Element element = Element::kF32, result_element = Element::kF32;
  Phase phase = Phase::kForward;
};

using LibraryCall = std::variant<ConvCall, MatMulCall, AttentionCall, NormCall>;

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_LIBRARY_CALL_H_
