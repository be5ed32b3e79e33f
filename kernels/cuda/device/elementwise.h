#ifndef GRAPNEL_KERNELS_CUDA_DEVICE_ELEMENTWISE_H_
#define GRAPNEL_KERNELS_CUDA_DEVICE_ELEMENTWISE_H_

#include "kernels/cuda/device/lane_functions.h"

// Kernels with a thread for each element that they write.

namespace grapnel::cuda {

inline constexpr int kMaxAxes = 6;

// A row-major walk over `dims`, through kViews tensors that each have their own strides.
template <int kViews>
struct Walk {
  int dims[kMaxAxes] = {};  // Innermost first, and zero past the last.
  int strides[kViews][kMaxAxes] = {};
  int offsets[kViews] = {};

  GRAPNEL_DEVICE Lanes<int, 4> At(int position) const {
    Lanes<int, 4> found{};
    for (int view = 0; view < kViews; ++view) found.at[view] = offsets[view];
    for (int axis = 0; axis < kMaxAxes && position != 0; ++axis) {
      // Division is slow, and the outermost axis needs none.
      const int rest = position < dims[axis] ? 0 : position / dims[axis];
      for (int view = 0; view < kViews; ++view)
        found.at[view] += (position - rest * dims[axis]) * strides[view][axis];
      position = rest;
    }
    return found;
  }
};

struct Copy {
  enum { kTo, kFrom };
  Walk<2> walk;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    a[kTo].Assign(at.at[kTo], a[kFrom], at.at[kFrom]);
  }
};

// Of reals, and with a walk that counts groups of lanes.
struct WideCopy {
  enum { kTo, kFrom };
  Walk<2> walk;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    a[kTo].Store(at.at[kTo], a[kFrom].Load<kWide>(at.at[kFrom]));
  }
};

struct Pad {
  enum { kTo, kFrom, kFiller };
  struct Axis {
    int padded = 1, size = 1, before = 0, stride = 0;
  };
  Axis axes[kMaxAxes];  // Innermost first.
  int rank = 0;
  PadMode mode = PadMode::kConstant;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int repeats_edge = mode == PadMode::kSymmetric;
    int source = 0, rest = i;
    for (int k = 0; k < rank; ++k) {
      const Axis& axis = axes[k];
      int index = rest % axis.padded - axis.before;
      rest /= axis.padded;
      if (index < 0 || index >= axis.size) {
        if (mode == PadMode::kConstant) return a[kTo].Assign(i, a[kFiller], 0);
        index =
            index < 0 ? -index - repeats_edge : axis.size - (index - axis.size) - 2 + repeats_edge;
      }
      source += index * axis.stride;
    }
    a[kTo].Assign(i, a[kFrom], source);
  }
};

struct Fill {
  float value;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const { a[0].Set(i, value); }
};

struct Unary {
  enum { kY, kX };
  UnaryKind kind;
  float alpha = 0;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    a[kY].Set(i, Apply(kind, alpha, a[kX][i]));
  }
};

struct Binary {
  enum { kY, kA, kB };
  Walk<2> walk;
  BinaryKind kind;
  float alpha = 0;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    a[kY].Set(i, Apply(kind, alpha, a[kA][at.at[0]], a[kB][at.at[1]]));
  }
};

struct Select {
  enum { kY, kCondition, kA, kB };
  Walk<3> walk;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    if (a[kCondition].Integer(at.at[0]) != 0) return a[kY].Assign(i, a[kA], at.at[1]);
    a[kY].Assign(i, a[kB], at.at[2]);
  }
};

// activation((x - center) * scale + bias + side_scale * side), for kLanes elements a thread.
// Quantized results depend on the order of the steps, which is the reference kernels'.
template <int kLanes>
struct Affine {
  enum { kY, kX, kBias, kSide, kScale, kSideScale, kCenter };
  int groups;  // Of channels.
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
  bool uniform_scale = false, lazy_side = false, bias_last = false;
  int plane = 0;  // With channels first: the threads of one channel. A group is then one channel.

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int group = (plane == 0 ? i : i / plane) % groups;
    const auto by_channel = [&](const Ref& vector, float absent) {
      return plane == 0 ? vector.Load<kLanes>(group, absent)
                        : Splat<kLanes>(vector.Or(group, absent));
    };
    const float side_scale = a[kSideScale].Or(0, 1);
    const auto side = (lazy_side && side_scale == 0 ? Ref() : a[kSide]).template Load<kLanes>(i);
    const auto scales = uniform_scale ? Splat<kLanes>(a[kScale][0]) : by_channel(a[kScale], 1);
    const auto bias = by_channel(a[kBias], 0), center = by_channel(a[kCenter], 0);
    auto y = a[kX].template Load<kLanes>(i);
    for (int k = 0; k < kLanes; ++k) {
      const float x = y.at[k] - center.at[k];
      y.at[k] = bias_last ? fmaf(side.at[k], side_scale, x * scales.at[k]) + bias.at[k]
                          : fmaf(side.at[k], side_scale, fmaf(x, scales.at[k], bias.at[k]));
    }
    a[kY].Store(i, Apply(activation, alpha, y));
  }
};

// One step of an optimizer. It is Adam's with a mean square, and else momentum's with a velocity.
struct Update {
  enum {
    kNewWeight,
    kNewVelocity,
    kNewSquare,
    kWeight,
    kGradient,
    kRate,
    kVelocity,
    kSquare,
    kStep
  };
  float momentum, square_decay, epsilon;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const float dw = a[kGradient][i];
    float direction = momentum * a[kVelocity].Or(i, 0) + (a[kSquare] ? 1 - momentum : 1) * dw;
    if (a[kVelocity]) a[kNewVelocity].Set(i, direction);
    if (a[kSquare]) {
      const float square = square_decay * a[kSquare][i] + (1 - square_decay) * dw * dw;
      a[kNewSquare].Set(i, square);
      // Both averages start from zero, and have by now reached 1 - decay^step of their due. That
      // difference would cancel in the first steps.
      const auto reached = [&](float decay) { return -expm1f(a[kStep][0] * logf(decay)); };
      direction /= reached(momentum) * (sqrtf(square / reached(square_decay)) + epsilon);
    }
    a[kNewWeight].Set(i, a[kWeight][i] - a[kRate][0] * direction);
  }
};

// Attention's mask and bias as one term that is added to the scores.
struct ScoreBias {
  enum { kY, kCondition, kFill, kBias };
  Walk<2> walk;  // Of the condition and the bias.
  bool fills_where = true;

  // A term below this absorbs any score in float, so to add it is to replace the score.
  static constexpr float kAbsorbing = -0x1p29F;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const auto at = walk.At(i);
    float y = a[kBias].Or(at.at[1], 0);
    if (a[kCondition] && (a[kCondition].Integer(at.at[0]) != 0) == fills_where) y += a[kFill][0];
    // A fused softmax computes exp2(x * log2(e) - max * log2(e)) in one rounding. In a row that is
    // all mask, the lowest float would overflow there, and -1e9 would leave an error of 64 in the
    // exponent. A power of two leaves none, and masks of different sizes keep their order.
    if (y <= kAbsorbing && y != -INFINITY) y = -ldexpf(1, y < -0x1p90F ? 100 : ilogbf(y) + 10);
    a[kY].Set(i, y);
  }
};

// From log-probabilities, each class's share of the loss and its gradient.
struct Entropy {
  enum { kGradient, kLosses, kLogProbabilities, kLabels, kFault };
  int classes;
  bool sparse;
  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    float label = 0;
    if (sparse) {
      const int64_t chosen = a[kLabels].Integer(i / classes);
      if ((chosen < 0 || chosen >= classes) && i % classes == 0) a[kFault].As<int32_t>(0) = 1;
      label = chosen == i % classes;
    } else {
      label = a[kLabels][i];
    }
    const float log_probability = a[kLogProbabilities][i];
    a[kLosses].Set(i, sparse && label == 0 ? 0 : -label * log_probability);
    a[kGradient].Set(i, expf(log_probability) - label);
  }
};

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_DEVICE_ELEMENTWISE_H_
