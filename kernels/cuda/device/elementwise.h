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

// A few copies of reals, as the parts of a concat are, with walks that count groups of lanes. Each
// has two arguments: its target and its source.
struct WideCopies {
  static constexpr int kMost = 4;
  Walk<2> walks[kMost];
  int counts[kMost] = {};

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    GRAPNEL_UNROLL for (int copy = 0; copy < kMost; ++copy) {
      if (i < counts[copy]) {
        const auto at = walks[copy].At(i);
        return a[2 * copy].Store(at.at[0], a[2 * copy + 1].Load<kWide>(at.at[1]));
      }
      i -= counts[copy];
    }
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

  // The element that lands at a position of the axes from `first_axis` up, or -1 for the filler.
  GRAPNEL_DEVICE int SourceOf(int position, int first_axis) const {
    const int repeats_edge = mode == PadMode::kSymmetric;
    int source = 0;
    for (int k = first_axis; k < rank; ++k) {
      const Axis& axis = axes[k];
      int index = position % axis.padded - axis.before;
      position /= axis.padded;
      if (index < 0 || index >= axis.size) {
        if (mode == PadMode::kConstant) return -1;
        index =
            index < 0 ? -index - repeats_edge : axis.size - (index - axis.size) - 2 + repeats_edge;
      }
      source += index * axis.stride;
    }
    return source;
  }

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const int source = SourceOf(i, 0);
    source < 0 ? a[kTo].Assign(i, a[kFiller], 0) : a[kTo].Assign(i, a[kFrom], source);
  }
};

// Pads reals with zeros, where the innermost axis becomes whole groups of lanes, as when an image's
// 3 channels become 8.
struct WidePad {
  static constexpr UsualTypes kUsualTypes{.streams = ArgumentSet({Pad::kFrom})};
  Pad pad;

  GRAPNEL_DEVICE void operator()(int i, const Arguments& a) const {
    const Pad::Axis& inner = pad.axes[0];
    const int groups = inner.padded / kWide, source = pad.SourceOf(i / groups, 1);
    Lanes<float, kWide> y{};
    GRAPNEL_UNROLL for (int k = 0; k < kWide; ++k) {
      const int index = i % groups * kWide + k - inner.before;
      if (source >= 0 && index >= 0 && index < inner.size)
        y.at[k] = a[Pad::kFrom][source + index * inner.stride];
    }
    a[Pad::kTo].Store(i, y);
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

// The groups of lanes that one thread takes: its own index, and every `threads`th after that. They
// have the same channels, so it loads what it needs of those only once.
struct Sweep {
  unsigned count = 0, threads = 0;

  template <typename Visit>
  GRAPNEL_DEVICE void ForEach(unsigned thread, Visit visit) const {
    for (unsigned i = thread; i < count; i += threads) visit(static_cast<int>(i));
  }
};

// activation((x - center) * scale + bias + side_scale * side), in groups of kLanes elements.
// Quantized results depend on the order of the steps, which is the reference kernels'.
template <int kLanes>
struct Affine {
  enum { kY, kX, kBias, kSide, kScale, kSideScale, kCenter, kArgumentCount };
  static constexpr UsualTypes kUsualTypes =
      kLanes == kWide ? UsualTypes{ArgumentSet({kX}), ArgumentSet({kSide}),
                                   ArgumentSet({kBias, kScale, kSideScale, kCenter})}
                      : UsualTypes();
  using Values = Lanes<float, kLanes>;
  int groups;  // Of channels.
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
  bool uniform_scale = false, lazy_side = false, bias_last = false;
  int plane = 0;  // With channels first: the threads of one channel. A group is then one channel.
  Sweep sweep;

  struct Channels {
    Values center, scales, bias;
    float side_scale;
  };
  GRAPNEL_DEVICE Channels ChannelsAt(int i, const Arguments& a) const {
    const int group = (plane == 0 ? i : i / plane) % groups;
    const auto by_channel = [&](const Ref& vector, float absent) {
      return plane == 0 ? vector.Load<kLanes>(group, absent)
                        : Splat<kLanes>(vector.Or(group, absent));
    };
    return {by_channel(a[kCenter], 0),
            uniform_scale ? Splat<kLanes>(a[kScale][0]) : by_channel(a[kScale], 1),
            by_channel(a[kBias], 0), a[kSideScale].Or(0, 1)};
  }

  GRAPNEL_DEVICE void Finish(int i, Values y, const Values& side, const Channels& by,
                             const Arguments& a) const {
    const bool ignores_side = lazy_side && by.side_scale == 0;
    for (int k = 0; k < kLanes; ++k) {
      const float x = y.at[k] - by.center.at[k], added = ignores_side ? 0 : side.at[k];
      y.at[k] = bias_last ? fmaf(added, by.side_scale, x * by.scales.at[k]) + by.bias.at[k]
                          : fmaf(added, by.side_scale, fmaf(x, by.scales.at[k], by.bias.at[k]));
    }
    a[kY].Store(i, Apply</*kOnlyActivations=*/true>(activation, alpha, y));
  }

  GRAPNEL_DEVICE void operator()(int thread, const Arguments& a) const {
    const Channels channels = ChannelsAt(thread, a);
    sweep.ForEach(thread, [&](int i) {
      Finish(i, a[kX].template Load<kLanes>(i), a[kSide].template Load<kLanes>(i), channels, a);
    });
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
  float momentum, square_decay, epsilon, weight_decay;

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
    const float rate = a[kRate][0];
    a[kNewWeight].Set(i, a[kWeight][i] * (1 - rate * weight_decay) - rate * direction);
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
