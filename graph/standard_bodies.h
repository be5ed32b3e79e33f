#ifndef GRAPNEL_GRAPH_STANDARD_BODIES_H_
#define GRAPNEL_GRAPH_STANDARD_BODIES_H_

#include <optional>

#include "graph/ops.h"

// Exporters spell a norm or attention in many ways. The optimizer turns each into one of the bodies
// here, and kernels know only these. A stored composite with any other body runs step by step.

namespace grapnel {

// Over the last axis: (x - mean) / sqrt(variance + epsilon) * scale + bias. Without `centers`, the
// mean is taken as zero, which is RMSNorm.
struct NormBody {
  enum Operand { kX, kAxes, kEpsilon, kScale, kBias, kOperandCount };
  static constexpr int kResidual = kOperandCount;

  bool centers = true;
  bool adds_residual = false;  // (residual): is first added to x.
  bool operator==(const NormBody&) const = default;

  op::Composite ToOp() const;
  static std::optional<NormBody> Of(const op::Composite& composite);
};

// softmax(q * (k * scale)) * v, where the last two axes of q are [queries, depth], those of k are
// [depth, keys], and those of v are [keys, value depth]. Each of the three is first transposed, and
// so is the result, which lets a kernel read heads where the projections wrote them.
struct AttentionBody {
  // The optional operands follow these, in the order of the fields that add them.
  enum Operand { kQ, kK, kV, kQAxes, kKAxes, kVAxes, kResultAxes, kScale, kFirstOptional };
  enum Filling { kNowhere, kWhereTrue, kWhereFalse };

  Filling fills = kNowhere;     // (condition, number): replaces those scores with the number.
  bool adds_bias = false;       // (bias): is then added to the scores. It is mostly a mask.
  bool replaces_nan = false;    // (number): stands for each NaN of the softmax, as in a masked row.
  bool caps = false;            // (number): before all those, a score becomes number * tanh(score).
  bool adds_positions = false;  // (bias): is added after the cap and before the masks.
  // (sinks, last axis): one more score in each row's softmax, whose weight goes to no value.
  bool has_sinks = false;
  // (begin, sizes): only this slice of the transposed v is read. That is latent attention, whose
  // values are the first numbers of its keys, so that k and v are one cache.
  bool slices_values = false;
  bool widens_cache = false;  // k and v are in f16.
  bool operator==(const AttentionBody&) const = default;

  // The gradient's kernel and the GPU's library take only this much.
  bool is_basic() const {
    return !caps && !adds_positions && !has_sinks && !slices_values && !widens_cache;
  }

  int condition_operand() const { return kFirstOptional; }
  int bias_operand() const { return kFirstOptional + (fills != kNowhere ? 2 : 0); }
  int replacement_operand() const { return bias_operand() + adds_bias; }
  int cap_operand() const { return replacement_operand() + replaces_nan; }
  int positions_operand() const { return cap_operand() + caps; }
  int sinks_operand() const { return positions_operand() + adds_positions; }
  int slice_operand() const { return sinks_operand() + (has_sinks ? 2 : 0); }
  int operand_count() const { return slice_operand() + (slices_values ? 2 : 0); }

  op::Composite ToOp() const;
  static std::optional<AttentionBody> Of(const op::Composite& composite);
};

// x * cosines + concat(-second, first) * sines, where those are the halves of each row of x, which
// is first transposed. So each pair of numbers that lie half a row apart is turned by its angle.
struct RotaryBody {
  enum Operand {
    kX,
    kAxes,
    kCosines,
    kSines,
    kFirstBegin,
    kSecondBegin,
    kSizes,
    kLastAxis,
    kOperandCount
  };
  static constexpr int kPairSizes = kOperandCount, kRowSizes = kOperandCount + 1;

  // (sizes in pairs, sizes in rows): neighbours are turned instead, as rows of two.
  bool interleaves = false;
  bool operator==(const RotaryBody&) const = default;

  int operand_count() const { return kOperandCount + (interleaves ? 2 : 0); }
  // The sizes of the tensor whose rows are halved, for an x of these.
  Ints HalvedSizes(Ints dims) const;

  // The operands that cut the halves out of a tensor of these sizes.
  struct Halves {
    Ints first_begin, second_begin, sizes;
  };
  static Halves HalvesOf(const Ints& dims);

  op::Composite ToOp() const;
  static std::optional<RotaryBody> Of(const op::Composite& composite);
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_STANDARD_BODIES_H_
